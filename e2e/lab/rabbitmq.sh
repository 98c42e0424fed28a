#!/usr/bin/env bash
# RabbitMQ on the lab's hub: one node at rabbitmq.lab:5672, and with TLS at 5671.
#
#   rabbitmq.sh start             start it if it is down; durable queues outlive a stop
#   rabbitmq.sh stop | kill       shut it down, or end it at once
#   rabbitmq.sh ctl ARGUMENT...   run rabbitmqctl
#   rabbitmq.sh client [VHOST]    run rabbitmq/client, which takes commands on standard input
#
# The user shipper may do anything in the vhosts / and logs/eu, and the user idler nothing in /.
# Their password is shipper-password. A client certificate for CN=shipper stands in for it. The
# authority's certificate is pki/rabbitmq/ca.pem in the lab's folder. A message may have 20 MiB.
set -euo pipefail
# shellcheck source=e2e/lab/common.sh
. "$(dirname "$(realpath "$0")")/common.sh"

DIR=$LAB/rabbitmq
ERLANG=$RABBITMQ_DIR/usr/lib/erlang
SBIN=$(echo "$RABBITMQ_DIR"/usr/lib/rabbitmq/lib/rabbitmq_server-*/sbin)
ERTS=$(echo "$ERLANG"/erts-*/bin)
# Schedulers that spin would starve a small machine.
ENVIRONMENT=(HOME="$DIR" PATH="$DIR/bin:$ERTS:$PATH" LC_ALL=C.UTF-8 ESCRIPT_EMULATOR="$DIR/bin/erl"
  ERL_CRASH_DUMP_SECONDS=0 RABBITMQ_NODENAME=rabbit@localhost RABBITMQ_LOGS=- RABBITMQ_LOG_BASE="$DIR"
  RABBITMQ_CONF_ENV_FILE="$DIR/env.conf" RABBITMQ_CONFIG_FILE="$DIR/rabbitmq.conf"
  RABBITMQ_ADVANCED_CONFIG_FILE="$DIR/advanced.config" RABBITMQ_MNESIA_BASE="$DIR/data"
  RABBITMQ_ENABLED_PLUGINS_FILE="$DIR/plugins" RABBITMQ_PLUGINS_DIR="$SBIN/../plugins"
  RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+S 2 +sbwt none +sbwtdcpu none +sbwtdio none")

configure() {
  mkdir -p "$DIR/bin"
  # Debian's own erl looks only in /usr/lib/erlang.
  cat >"$DIR/bin/erl" <<SCRIPT
#!/bin/sh
ROOTDIR='$ERLANG' BINDIR='$ERTS' EMU=beam PROGNAME=erl exec '$ERTS/erlexec' "\$@"
SCRIPT
  chmod +x "$DIR/bin/erl"
  "$LAB_SCRIPTS/pki.sh" issue rabbitmq rabbitmq
  echo '[rabbitmq_auth_mechanism_ssl].' >"$DIR/plugins"
  cat >"$DIR/rabbitmq.conf" <<CONF
listeners.tcp.default = 5672
listeners.ssl.default = 5671
ssl_options.cacertfile = $LAB/pki/rabbitmq/ca.pem
ssl_options.certfile = $LAB/pki/rabbitmq/rabbitmq.pem
ssl_options.keyfile = $LAB/pki/rabbitmq/rabbitmq.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
max_message_size = 20971520
load_definitions = $LAB_SCRIPTS/rabbitmq/definitions.json
CONF
}

start() {
  local before started='started TLS'
  is_stopped rabbitmq || return 0
  [ -e "$DIR/rabbitmq.conf" ] || configure
  touch "$LAB/log/rabbitmq.log"
  before=$(times_logged rabbitmq "$started")
  # The node would start epmd through Debian's erl.
  start_server rabbitmq hub "$LAB_SCRIPTS/host.sh" exec env "${ENVIRONMENT[@]}" \
    sh -c "epmd -daemon && exec '$SBIN/rabbitmq-server'"
  wait_for_server rabbitmq logged_again rabbitmq "$started" "$before"
}

case ${1:-}/$# in
  start/1) require_lab; start ;;
  stop/1) require_lab; stop_server rabbitmq TERM ;;
  kill/1) require_lab; stop_server rabbitmq KILL ;;
  ctl/1) usage ;;
  ctl/*)
    require_lab
    shift
    # Without the node's epmd, rabbitmqctl would leave one of its own behind.
    is_running rabbitmq || die "RabbitMQ is not running"
    on_hub env "${ENVIRONMENT[@]}" "$SBIN/rabbitmqctl" --quiet "$@"
    ;;
  client/[12])
    require_lab
    on_hub "$AMQP_CLIENT_DIR/amqp-client" "amqp://shipper:shipper-password@127.0.0.1/${2:-}"
    ;;
  *) usage ;;
esac
