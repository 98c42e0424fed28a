#!/usr/bin/env bash
# Apache Kafka on the lab's hub: one KRaft broker at kafka.lab:9092.
#
#   kafka.sh start                       start it if it is down; topics and records outlive a stop
#   kafka.sh stop                        shut it down
#   kafka.sh topic NAME PARTITIONS [K=V] create a topic; none is created by itself
#   kafka.sh partitions TOPIC KEY...     send each KEY with the Java client; print its partition
#
# Port 9094 is the same broker advertised by address, for clients that lack the lab's DNS.
# Port 9095 is SASL_SSL, with PLAIN for the user shipper, password shipper-password. Its authority's
# certificate is pki/kafka/ca.pem in the lab's folder.
set -euo pipefail
# shellcheck source=e2e/lab/common.sh
. "$(dirname "$(realpath "$0")")/common.sh"
# shellcheck source=e2e/lab/kafka/common.sh
. "$LAB_SCRIPTS/kafka/common.sh"

BROKER=kafka.lab:9092

start() {
  issue_certificate
  is_formatted kafka || format_broker kafka <<PROPERTIES
node.id=1
controller.quorum.voters=1@127.0.0.1:9093
inter.broker.listener.name=ADDRESS
listeners=NAME://$HUB:9092,ADDRESS://$HUB:9094,SECURE://$HUB:9095,CONTROLLER://127.0.0.1:9093
advertised.listeners=NAME://$BROKER,ADDRESS://$HUB:9094,SECURE://kafka.lab:9095
listener.security.protocol.map=NAME:PLAINTEXT,ADDRESS:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
PROPERTIES
  start_brokers kafka
}

case ${1:-}/$# in
  start/1) require_lab; start ;;
  stop/1) require_lab; stop_server kafka TERM ;;
  topic/[34])
    require_lab
    tool org.apache.kafka.tools.TopicCommand --bootstrap-server $HUB:9094 --create --if-not-exists \
      --topic "$2" --partitions "$3" ${4:+--config "$4"}
    ;;
  partitions/[12]) usage ;;
  partitions/*) require_lab; shift; tool "$LAB_SCRIPTS/kafka/Partitions.java" $BROKER "$@" ;;
  *) usage ;;
esac
