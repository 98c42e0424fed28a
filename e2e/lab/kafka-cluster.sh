#!/usr/bin/env bash
# Apache Kafka on the lab's hub: three KRaft brokers with TLS, SASL and ACLs.
#
#   kafka-cluster.sh start                     start the brokers that are down
#   kafka-cluster.sh kill N                    end broker N with SIGKILL; its disk stays
#   kafka-cluster.sh admin                     run the commands of kafka/Admin.java from standard input
#   kafka-cluster.sh partitions TOPIC KEY...   send each KEY with the Java client; print its partition
#
# Broker N listens on the hub's address, with a certificate from pki/kafka/ca.pem:
#
#   2N092  plaintext; may do anything
#   2N094  TLS; the user is the CN of a client certificate from the same authority
#   2N095  SASL over TLS: PLAIN (users shipper and newcomer), SCRAM-SHA-256 (scram256) and
#          SCRAM-SHA-512 (scram512), all with shipper-password; OAUTHBEARER with unsigned tokens
#   2N096  SASL without TLS: SCRAM-SHA-256
#
# A user may do only what an ACL allows.
set -euo pipefail
# shellcheck source=e2e/lab/common.sh
. "$(dirname "$(realpath "$0")")/common.sh"
# shellcheck source=e2e/lab/kafka/common.sh
. "$LAB_SCRIPTS/kafka/common.sh"

BROKERS=$HUB:21092,$HUB:22092,$HUB:23092

format() {
  local at=$HUB:2$1 scram="$SECURITY.scram.ScramLoginModule required;"
  format_broker "kafka$1" \
    --add-scram 'SCRAM-SHA-256=[name=scram256,password=shipper-password]' \
    --add-scram 'SCRAM-SHA-512=[name=scram512,password=shipper-password]' <<PROPERTIES
node.id=$1
controller.quorum.voters=1@$HUB:21093,2@$HUB:22093,3@$HUB:23093
listeners=OPEN://${at}092,CONTROLLER://${at}093,MUTUAL://${at}094,SECURE://${at}095,CLEAR://${at}096
listener.security.protocol.map=OPEN:PLAINTEXT,CONTROLLER:PLAINTEXT,MUTUAL:SSL,SECURE:SASL_SSL,CLEAR:SASL_PLAINTEXT
inter.broker.listener.name=OPEN
num.network.threads=1
num.io.threads=4
default.replication.factor=3
min.insync.replicas=2
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=5000
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
ssl.truststore.type=PEM
ssl.truststore.location=$LAB/pki/kafka/ca.pem
ssl.principal.mapping.rules=RULE:^CN=(.*)\$/\$1/
listener.name.mutual.ssl.client.auth=required
listener.name.secure.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.secure.scram-sha-256.sasl.jaas.config=$scram
listener.name.secure.scram-sha-512.sasl.jaas.config=$scram
listener.name.secure.oauthbearer.sasl.jaas.config=$SECURITY.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";
listener.name.clear.sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.clear.scram-sha-256.sasl.jaas.config=$scram
# With any limit here, a session also ends when its token does.
connections.max.reauth.ms=3600000
PROPERTIES
}

start() {
  local n pid formatting=()
  issue_certificate
  for n in 1 2 3; do
    is_formatted "kafka$n" || { format "$n" & formatting+=($!); }
  done
  for pid in "${formatting[@]}"; do wait "$pid"; done
  start_brokers kafka{1,2,3}
}

case ${1:-}/$# in
  start/1) require_lab; start ;;
  kill/2) require_lab; [[ $2 = [123] ]] || usage; stop_server "kafka$2" KILL ;;
  admin/1) require_lab; tool "$LAB_SCRIPTS/kafka/Admin.java" $BROKERS ;;
  partitions/[12]) usage ;;
  partitions/*) require_lab; shift; tool "$LAB_SCRIPTS/kafka/Partitions.java" $BROKERS "$@" ;;
  *) usage ;;
esac
