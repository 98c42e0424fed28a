# shellcheck shell=bash
# What the lab's scripts share: names, addresses, and starting and stopping servers.

LAB_SCRIPTS=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# shellcheck source=e2e/lab/env.sh
. "$LAB_SCRIPTS/env.sh"

die() { echo "${0##*/}: $*" >&2; exit 1; }
usage() { sed -n '2,/^set /s/^# \?//p' "$0" >&2; exit 2; }

# Labs of different names run side by side.
export LAB_NAME=${LAB_NAME:-dev}
[[ $LAB_NAME =~ ^[a-z0-9]{1,20}$ ]] || die "LAB_NAME must be 1 to 20 lower-case letters or digits"
PREFIX=spoolship-$LAB_NAME
LAB=/var/tmp/$PREFIX
export HUB=10.200.0.1

export KUBECONFIG=$LAB/kubeconfig KUBECACHEDIR=$LAB/cache/kubectl
export HELM_CACHE_HOME=$LAB/cache/helm HELM_CONFIG_HOME=$LAB/cache/helm HELM_DATA_HOME=$LAB/cache/helm
# No proxy can be reached from the lab's network.
export no_proxy='*' NO_PROXY='*'

require_root() { [ "$(id -u)" = 0 ] || die "the lab needs root"; }
require_lab() {
  require_root
  [ -e "/run/netns/$PREFIX-hub" ] || die "lab '$LAB_NAME' is not up; run cluster.sh up"
}

# The control plane, Kafka and Prometheus all live on the hub.
on_hub() { ip netns exec "$PREFIX-hub" "$LAB_SCRIPTS/host.sh" exec "$@"; }

# wait_for WHAT COMMAND...
wait_for() {
  local what=$1 deadline=$((SECONDS + 180))
  shift
  until "$@" >/dev/null 2>&1; do
    [ $SECONDS -lt $deadline ] || die "timed out waiting for $what"
    sleep 0.2
  done
}

# wait_for_server NAME COMMAND...: like wait_for, but gives up as soon as the server has died.
wait_for_server() {
  local name=$1 deadline=$((SECONDS + 180))
  shift
  until "$@" >/dev/null 2>&1; do
    if ! is_running "$name" || [ $SECONDS -ge $deadline ]; then
      tail -n 30 "$LAB/log/$name.log" >&2
      die "$name did not come up; its last lines are above"
    fi
    sleep 0.3
  done
}

# times_logged NAME PATTERN: a server's log outlives a restart, so a start shows as one more line.
times_logged() { grep -c "$2" "$LAB/log/$1.log" || true; }
# logged_again NAME PATTERN TIMES_BEFORE
logged_again() { [ "$(times_logged "$1" "$2")" -gt "$3" ]; }

# Tells a process from a later one with the same id. Prints nothing for one that has ended.
start_time() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" {print $20}'; }

is_running() {
  local pid started
  [ -f "$LAB/$1.pid" ] && read -r pid started <"$LAB/$1.pid" &&
    [ -n "$started" ] && [ "$(start_time "$pid")" = "$started" ]
}
is_stopped() { ! is_running "$1"; }

# start_server NAME HOST COMMAND...
# COMMAND is the first process of a PID namespace, so its end is the end of all that it started.
start_server() {
  local name=$1 host=$2
  shift 2
  is_stopped "$name" || die "$name is already running"
  # Descriptor 9 is the lab's lock, which a server must not keep alive.
  setsid ip netns exec "$PREFIX-$host" unshare --mount --uts --pid --fork --mount-proc --kill-child \
    "$@" </dev/null >>"$LAB/log/$name.log" 2>&1 9>&- &
  echo "$! $(start_time $!)" >"$LAB/$name.pid"
  disown
}

# stop_server NAME SIGNAL: returns once every process of the server has ended.
stop_server() {
  local pid first
  is_running "$1" || return 0
  read -r pid _ <"$LAB/$1.pid"
  first=$(pgrep --parent "$pid") || first=$pid
  kill "-$2" "$first" 2>/dev/null || true
  wait_for "$1 to stop" is_stopped "$1"
}
