#!/usr/bin/env bash
# A real Kubernetes cluster on one Linux machine, without Docker or an image registry.
#
#   cluster.sh up [NODES]     start the control plane and NODES kubelets (default 2)
#                             With 0, only the networks of the hub and node 1, and no DNS
#   cluster.sh hold [NODES]   the same, then print "ready FOLDER"; go down when standard input ends
#   cluster.sh api-server [oldest|FOLDER]
#                             add an API server, with no controllers, to a lab of 0 nodes: the lab's
#                             version, the oldest that the chart allows, or FOLDER/bin/kube-apiserver
#   cluster.sh run CMD...     run CMD on the cluster's network, with kubectl and helm set up
#   cluster.sh load TAR       import an OCI or Docker image archive on every node
#   cluster.sh crash N        kill every process of node N at once; its disk stays
#   cluster.sh boot N         start node N again
#   cluster.sh down           stop everything, Kafka and Prometheus too, and delete the state
#
# Needs root and install.sh. Every host is a network namespace with no route off this machine.
# Every name under .lab is the hub, 10.200.0.1. Services work by cluster IP and have no DNS names.
# LAB_NAME (default dev) chooses the lab; its state is in /var/tmp/spoolship-$LAB_NAME.
set -euo pipefail
# shellcheck source=e2e/lab/common.sh
. "$(dirname "$(realpath "$0")")/common.sh"

API_SERVICE=10.96.0.1

credentials() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=lab -keyout "$LAB/key.pem" \
    -out "$LAB/ca.pem" 2>/dev/null
  openssl req -x509 -key "$LAB/key.pem" -CA "$LAB/ca.pem" -CAkey "$LAB/key.pem" -days 30 \
    -subj /CN=apiserver -addext "subjectAltName=IP:$API_SERVICE,IP:$HUB" \
    -addext basicConstraints=CA:FALSE -out "$LAB/api.pem"
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$LAB/tokens.csv"
  kubectl config set-cluster lab --server "https://$HUB" --certificate-authority "$LAB/ca.pem"
  kubectl config set-credentials admin --token "$token"
  kubectl config set-context lab --cluster lab --user admin
  kubectl config use-context lab
} >/dev/null

# pack_image NAME: writes $LAB/NAME.tar, tagged localhost/NAME:lab, from the files in $LAB/NAME/root.
pack_image() {
  local dir=$LAB/$1
  tar -C "$dir/root" -cf "$dir/layer.tar" .
  cat >"$dir/config.json" <<JSON
{"architecture":"$(dpkg --print-architecture)","os":"linux",
 "config":{"Env":["PATH=/bin"],"Cmd":["sh","-c","trap exit TERM; sleep inf & wait"]},
 "rootfs":{"type":"layers","diff_ids":["sha256:$(sha256sum <"$dir/layer.tar" | cut -c1-64)"]}}
JSON
  cat >"$dir/manifest.json" <<JSON
[{"Config":"config.json","RepoTags":["localhost/$1:lab"],"Layers":["layer.tar"]}]
JSON
  tar -C "$dir" -cf "$LAB/$1.tar" manifest.json config.json layer.tar
}

# One image serves as the pod sandbox and as a shell for test workloads.
busybox_image() {
  local root=$LAB/busybox/root applet
  mkdir -p "$root/bin"
  cp "$(command -v busybox)" "$root/bin/"
  for applet in $(busybox --list); do [ "$applet" = busybox ] || ln -s busybox "$root/bin/$applet"; done
  pack_image busybox
}

# The same with Debian's curl. No node has it until it is loaded.
curl_image() {
  local root=$LAB/curl/root library
  cp -a "$LAB/busybox" "$LAB/curl"
  cp /usr/bin/curl "$root/bin/"
  for library in $(ldd /usr/bin/curl | grep -o '/[^ ]*'); do install -D "$library" "$root$library"; done
  pack_image curl
}

network() {
  local n
  echo "nameserver $HUB" >"$LAB/resolv.conf"
  ip netns add "$PREFIX-hub"
  on_hub sh -ec "ip link set lo up; ip link add hub type bridge; ip addr add $HUB/24 dev hub
    ip link set hub up; sysctl -qw net.ipv4.ip_forward=1"
  for n in $(seq "$1"); do
    ip netns add "$PREFIX-node$n"
    on_hub sh -ec "ip link add node$n type veth peer name eth0 netns $PREFIX-node$n
      ip link set node$n master hub up; ip route add 10.244.$n.0/24 via 10.200.0.$((10 + n))"
    ip netns exec "$PREFIX-node$n" sh -ec "ip link set lo up; ip addr add 10.200.0.$((10 + n))/24 dev eth0
      ip link set eth0 up; ip route add default via $HUB; sysctl -qw net.ipv4.ip_forward=1"
  done
}

start_node() { start_server "node$1" "node$1" "$LAB_SCRIPTS/host.sh" node "$1"; }

await_node() {
  wait_for_server "node$1" on_hub kubectl get --raw "/api/v1/nodes/node$1/proxy/healthz"
  wait_for_server "node$1" on_hub kubectl wait --for condition=Ready "node/node$1" --timeout 5s
}

require_node() {
  require_lab
  [[ $1 =~ ^[0-9]+$ && -d $LAB/node$1 ]] || die "there is no node '$1'"
}

up() {
  local n
  [[ $1 =~ ^[0-9]$ ]] || die "NODES must be 0 to 9"
  "$LAB_SCRIPTS/install.sh" --check lab >&2
  [ ! -e "$LAB" ] || die "$LAB exists; run '$0 down' first"
  mkdir -m 700 "$LAB"
  mkdir "$LAB/log"
  [ "$1" -gt 0 ] || { network 1; return; }
  credentials
  busybox_image
  curl_image
  network "$1"
  start_server control-plane hub "$LAB_SCRIPTS/host.sh" control-plane
  wait_for_server control-plane on_hub kubectl get serviceaccount default
  for n in $(seq "$1"); do start_node "$n"; done
  for n in $(seq "$1"); do await_node "$n"; done
}

api_server() {
  case $1 in
    '') ;;
    oldest) export LAB_API_SERVER_DIR=$OLDEST_SERVER_DIR ;;
    *)
      [ -x "$1/bin/kube-apiserver" ] || die "there is no program '$1/bin/kube-apiserver'"
      LAB_API_SERVER_DIR=$(realpath "$1")
      export LAB_API_SERVER_DIR
      ;;
  esac
  credentials
  start_server control-plane hub "$LAB_SCRIPTS/host.sh" control-plane api-only
  wait_for_server control-plane on_hub kubectl get --raw /readyz
}

remove_cgroups() {
  local root
  for root in /sys/fs/cgroup/{,*/}"$PREFIX"-node[0-9]; do
    [ ! -d "$root" ] || find "$root" -depth -type d -delete || return
  done
}

down() {
  local file
  for file in "$LAB"/*.pid; do stop_server "$(basename "$file" .pid)" KILL; done
  for file in /run/netns/"$PREFIX"-{hub,node[0-9]}; do
    [ -e "$file" ] || continue
    # What `run` started is in no server's PID namespace.
    ip netns pids "${file##*/}" | xargs --no-run-if-empty kill -KILL 2>/dev/null || true
    ip netns delete "${file##*/}"
  done
  wait_for "the nodes' cgroups to empty" remove_cgroups
  rm -rf "$LAB"
}

# Ties the lab to the process at the other end of standard input: however that one ends, even by
# SIGKILL, the pipe closes. If this script is killed too, the next holder clears what it left.
hold() {
  exec 9>"/run/$PREFIX.lock"
  flock --nonblock 9 || { echo "waiting for another run to release lab '$LAB_NAME'" >&2; flock 9; }
  trap 'trap "" INT TERM HUP PIPE; down' EXIT
  trap 'exit 1' INT TERM HUP PIPE
  down
  up "$1" </dev/null >&2
  echo "ready $LAB" 2>/dev/null # The reader may be gone already.
  while read -r _; do :; done
}

load() {
  local socket
  [ -f "$1" ] || die "there is no image archive '$1'"
  for socket in "$LAB"/node[0-9]/containerd.sock; do
    ctr --address "$socket" --namespace k8s.io images import "$1"
  done
}

case ${1:-}/$# in
  up/[12]) require_root; up "${2:-2}" ;;
  hold/[12]) require_root; hold "${2:-2}" ;;
  api-server/[12]) require_lab; api_server "${2:-}" ;;
  run/1) usage ;;
  run/*) require_lab; shift; on_hub "$@" ;;
  load/2) require_lab; load "$2" ;;
  crash/2) require_node "$2"; stop_server "node$2" KILL ;;
  boot/2) require_node "$2"; start_node "$2"; await_node "$2" ;;
  down/1) require_root; down ;;
  *) usage ;;
esac
