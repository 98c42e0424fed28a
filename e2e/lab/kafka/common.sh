# shellcheck shell=bash
# What the single broker and the cluster of three share.

# Tuned for a quick start on a small machine.
JAVA=(java -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -cp "$KAFKA_DIR/*"
  -Dorg.slf4j.simpleLogger.showDateTime=true)
SECURITY=org.apache.kafka.common.security

tool() { on_hub "${JAVA[@]}" -Dorg.slf4j.simpleLogger.defaultLogLevel=error "$@"; }

is_formatted() { [ -e "$LAB/$1/data/meta.properties" ]; }

# format_broker NAME OPTION...: its own properties come on standard input.
format_broker() {
  local name=$1 dir=$LAB/$1
  shift
  mkdir -p "$dir/tmp"
  cat "$LAB"/pki/kafka/kafka.{key,pem} >"$dir/keystore.pem"
  cat - /dev/fd/3 >"$dir/server.properties" 3<<PROPERTIES
process.roles=broker,controller
controller.listener.names=CONTROLLER
log.dirs=$dir/data
log.cleaner.dedupe.buffer.size=2097152
auto.create.topics.enable=false
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=3000
transaction.state.log.num.partitions=1
ssl.keystore.type=PEM
ssl.keystore.location=$dir/keystore.pem
listener.name.secure.plain.sasl.jaas.config=$SECURITY.plain.PlainLoginModule required user_shipper="shipper-password" user_newcomer="shipper-password";
PROPERTIES
  tool kafka.tools.StorageTool format --config "$dir/server.properties" \
    --cluster-id c3Bvb2xzaGlwLWxhYi0wMQ "$@" >/dev/null
}

issue_certificate() { [ -e "$LAB/pki/kafka/kafka.pem" ] || "$LAB_SCRIPTS/pki.sh" issue kafka kafka; }

# start_brokers NAME...: those that are down, all at once, since a quorum needs more than one.
start_brokers() {
  local name started='Kafka Server started'
  local -A before=()
  for name; do
    is_stopped "$name" || continue
    touch "$LAB/log/$name.log"
    before[$name]=$(times_logged "$name" "$started")
    start_server "$name" hub "$LAB_SCRIPTS/host.sh" exec "${JAVA[@]}" \
      -Djava.io.tmpdir="$LAB/$name/tmp" kafka.Kafka "$LAB/$name/server.properties"
  done
  for name in "${!before[@]}"; do
    wait_for_server "$name" logged_again "$name" "$started" "${before[$name]}"
  done
}
