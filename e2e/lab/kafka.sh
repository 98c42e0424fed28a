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

BROKER=kafka.lab:9092
CONFIG=$LAB/kafka/server.properties
# Tuned for a quick start on a small machine.
JAVA=(java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -cp "$KAFKA_DIR/*"
  -Dorg.slf4j.simpleLogger.showDateTime=true)

tool() { on_hub "${JAVA[@]}" -Dorg.slf4j.simpleLogger.defaultLogLevel=error "$@"; }

format() {
  mkdir -p "$LAB/kafka/tmp"
  "$LAB_SCRIPTS/pki.sh" issue kafka kafka
  cat "$LAB"/pki/kafka/kafka.{key,pem} >"$LAB/kafka/keystore.pem"
  cat >"$CONFIG" <<PROPERTIES
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:9093
controller.listener.names=CONTROLLER
inter.broker.listener.name=ADDRESS
listeners=NAME://$HUB:9092,ADDRESS://$HUB:9094,SECURE://$HUB:9095,CONTROLLER://127.0.0.1:9093
advertised.listeners=NAME://$BROKER,ADDRESS://$HUB:9094,SECURE://kafka.lab:9095
listener.security.protocol.map=NAME:PLAINTEXT,ADDRESS:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT
ssl.keystore.type=PEM
ssl.keystore.location=$LAB/kafka/keystore.pem
sasl.enabled.mechanisms=PLAIN
listener.name.secure.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_shipper="shipper-password";
log.dirs=$LAB/kafka/data
log.cleaner.dedupe.buffer.size=2097152
auto.create.topics.enable=false
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
PROPERTIES
  tool kafka.tools.StorageTool format --config "$CONFIG" --cluster-id c3Bvb2xzaGlwLWxhYi0wMQ >/dev/null
}

starts_logged() { grep -c 'Kafka Server started' "$LAB/log/kafka.log" || true; }
started_since() { [ "$(starts_logged)" -gt "$1" ]; }

start() {
  local before
  is_stopped kafka || return 0
  [ -e "$LAB/kafka/data/meta.properties" ] || format
  touch "$LAB/log/kafka.log"
  before=$(starts_logged)
  start_server kafka hub "$LAB_SCRIPTS/host.sh" exec "${JAVA[@]}" -Djava.io.tmpdir="$LAB/kafka/tmp" \
    kafka.Kafka "$CONFIG"
  wait_for_server kafka started_since "$before"
}

case ${1:-}/$# in
  start/1) require_lab; start ;;
  stop/1) require_lab; stop_server kafka TERM ;;
  topic/[34])
    require_lab
    tool org.apache.kafka.tools.TopicCommand --bootstrap-server $BROKER --create --if-not-exists \
      --topic "$2" --partitions "$3" ${4:+--config "$4"}
    ;;
  partitions/[12]) usage ;;
  partitions/*) require_lab; shift; tool "$LAB_SCRIPTS/kafka/Partitions.java" $BROKER "$@" ;;
  *) usage ;;
esac
