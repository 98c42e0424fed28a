#!/usr/bin/env bash
# One OpenSearch node on the lab's hub, at 127.0.0.1:9200. It takes requests of up to 256 KiB, or
# LAB_OPENSEARCH_MAX_REQUEST.
#
#   opensearch.sh start    start it if it is down; indices outlive a stop
#   opensearch.sh stop     shut it down
set -euo pipefail
# shellcheck source=e2e/lab/common.sh
. "$(dirname "$(realpath "$0")")/common.sh"

FOLDER=$LAB/opensearch
# OpenSearch refuses to run as root, and no other user can reach the lab's folder or root's cache.
# So it sees FOLDER here, in a mount namespace of its own.
INSIDE=/mnt
SERVER=program/libexec/opensearch
SETTINGS=(discovery.type=single-node network.host=127.0.0.1
  "http.max_content_length=${LAB_OPENSEARCH_MAX_REQUEST:-256kb}"
  "path.data=$INSIDE/data" "path.logs=$INSIDE/logs"
  cluster.routing.allocation.disk.threshold_enabled=false)

unpack() {
  mkdir -p "$FOLDER"/{data,logs,tmp}
  cp --archive --link "$OPENSEARCH_DIR" "$FOLDER/program" 2>/dev/null ||
    cp --archive --remove-destination --no-target-directory "$OPENSEARCH_DIR" "$FOLDER/program"
  mkdir -p "$FOLDER/$SERVER/plugins"
  # Modules that no test needs only slow the start.
  find "$FOLDER/$SERVER/modules" -mindepth 1 -maxdepth 1 ! -name transport-netty4 \
    ! -name ingest-common ! -name lang-painless -exec rm -r {} +
  cp --recursive "$FOLDER/$SERVER/config" "$FOLDER/config"
  chown --recursive nobody "$FOLDER"/{config,data,logs,tmp}
}

# bin/opensearch would start four more JVMs first. The options are tuned for a small machine.
serve() {
  mount --bind "$FOLDER" $INSIDE
  cd $INSIDE/$SERVER
  exec setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups \
    $INSIDE/program/lib/jvm/bin/java -Xms512m -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 \
    -XX:-UsePerfData -javaagent:agent/opensearch-agent.jar -Djava.io.tmpdir=$INSIDE/tmp \
    -Dlog4j2.disable.jmx=true -Dopensearch.path.home="$PWD" -Dopensearch.path.conf=$INSIDE/config \
    -Dopensearch.distribution.type=tar -cp "$PWD/lib/*" org.opensearch.bootstrap.OpenSearch \
    "${SETTINGS[@]/#/-E}"
}

start() {
  local before started='Node .*\] started$'
  is_stopped opensearch || return 0
  [ -e "$FOLDER/config" ] || unpack
  touch "$LAB/log/opensearch.log"
  before=$(times_logged opensearch "$started")
  start_server opensearch hub "$LAB_SCRIPTS/opensearch.sh" serve
  wait_for_server opensearch logged_again opensearch "$started" "$before"
}

case ${1:-}/$# in
  start/1) require_lab; start ;;
  stop/1) require_lab; stop_server opensearch TERM ;;
  # Only as the first process of the namespaces that `start` makes.
  serve/1) [ $$ = 1 ] || usage; serve ;;
  *) usage ;;
esac
