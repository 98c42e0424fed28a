#!/usr/bin/env bash
# What runs inside the lab's namespaces. Only the other scripts call this.
#
#   host.sh control-plane [api-only] | node N | exec CMD...
set -euo pipefail
# shellcheck source=e2e/lab/common.sh
. "$(dirname "$(realpath "$0")")/common.sh"

control_plane() {
  dnsmasq --keep-in-foreground --conf-file= --pid-file= --no-resolv --no-hosts \
    --local=/cluster.local/ --local=/lab/ --address=/lab/$HUB &
  # The lab is thrown away, so etcd need not compete with the spools for the disk.
  etcd --data-dir "$LAB/etcd" --logger zap --log-level error --unsafe-no-fsync &
  # Only pods use service accounts here, so the audit log holds exactly what the product asks for.
  cat >"$LAB/audit-policy.yaml" <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules: [{level: Metadata, userGroups: ["system:serviceaccounts"]}]
YAML
  kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 --advertise-address $HUB \
    --tls-cert-file "$LAB/api.pem" --tls-private-key-file "$LAB/key.pem" \
    --token-auth-file "$LAB/tokens.csv" --authorization-mode RBAC --allow-privileged \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --service-cluster-ip-range 10.96.0.0/24 --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$LAB/key.pem" --service-account-signing-key-file "$LAB/key.pem" \
    --audit-policy-file "$LAB/audit-policy.yaml" --audit-log-path "$LAB/audit.log" \
    --kubelet-preferred-address-types InternalIP &
  wait_for "the API server" kubectl get --raw /readyz
  [ "${1:-}" != api-only ] || { wait -n; return; }
  kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --flex-volume-plugin-dir "$LAB/volume-plugins" \
    --service-account-private-key-file "$LAB/key.pem" --root-ca-file "$LAB/ca.pem" &
  kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 &
  wait -n
}

# `ip netns exec` mounts a fresh /sys, which hides the machine's cgroup mounts.
mount_cgroups() {
  local controller
  if [ "$(wc -l </proc/self/cgroup)" = 1 ]; then
    mount -t cgroup2 cgroup /sys/fs/cgroup
    mkdir -p "/sys/fs/cgroup/$1"
    return
  fi
  mount -t tmpfs cgroup /sys/fs/cgroup
  while IFS=: read -r _ controller _; do
    [ -n "$controller" ] || continue
    mkdir "/sys/fs/cgroup/${controller#name=}"
    mount -t cgroup -o "${controller/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controller#name=}"
    mkdir -p "/sys/fs/cgroup/${controller#name=}/$1"
  done </proc/self/cgroup
}

# The kubelet insists on these machine-wide values: show it private copies instead.
mask_sysctls() {
  local pair copy
  for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    copy=$1/${pair//[\/=]/_}
    echo "${pair#*=}" >"$copy"
    mount --bind "$copy" "/proc/sys/${pair%=*}"
  done
}

configure_node() {
  local n=$1 dir=$2
  cat >"$dir/cni/10-lab.conflist" <<JSON
{"cniVersion":"1.0.0","name":"lab","plugins":[{"type":"bridge","bridge":"pods",
 "isDefaultGateway":true,"hairpinMode":true,"ipam":{"type":"host-local","subnet":"10.244.$n.0/24"}}]}
JSON
  cat >"$dir/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "$dir/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:lab"
restrict_oom_score_adj = true
cni = { bin_dir = "$DEBIAN_DIR/usr/lib/cni", conf_dir = "$dir/cni" }
TOML
  cat >"$dir/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$dir/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupRoot: /$PREFIX-node$n
oomScoreAdj: 0
failSwapOn: false
resolvConf: ""
clusterDNS: [$HUB]
clusterDomain: cluster.local
volumePluginDir: $LAB/volume-plugins
staticPodPath: $dir/manifests
syncFrequency: 5s
containerLogMaxSize: ${LAB_LOG_MAX_SIZE:-1Mi}
containerLogMonitorInterval: ${LAB_LOG_MONITOR_INTERVAL:-3s}
YAML
  if [ -e "$dir/small" ]; then
    echo 'maxPods: 5'
  else
    printf '%s\n' 'imageGCHighThresholdPercent: 100' 'evictionHard: {memory.available: 100Mi}'
  fi >>"$dir/kubelet.yaml"
}

# The node's own /var/lib and /var/log are $LAB/nodeN/lib and $LAB/nodeN/log on this machine.
# While the file $LAB/nodeN/small exists, the node boots with room for 5 pods, an empty /var/lib of
# 1 GiB in memory, and kubelet's default eviction thresholds.
node() {
  local n=$1 dir=$LAB/node$1
  hostname "node$n"
  mkdir -p "$dir"/{lib,log,cni,sysctl,manifests}
  mount --bind "$dir/lib" /var/lib
  [ ! -e "$dir/small" ] || mount -t tmpfs -o size=1g disk /var/lib
  mount --bind "$dir/log" /var/log
  mount -t tmpfs run /run
  mount_cgroups "$PREFIX-node$n"
  mask_sysctls "$dir/sysctl"
  mount --make-rshared /
  # A reboot forgets the pods' network.
  ip link delete pods 2>/dev/null || true
  rm -rf /var/lib/cni
  configure_node "$n" "$dir"
  containerd --config "$dir/containerd.toml" &
  wait_for containerd ctr --address "$dir/containerd.sock" version
  ctr --address "$dir/containerd.sock" --namespace k8s.io images import "$LAB/busybox.tar"
  kubelet --config "$dir/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "10.200.0.$((10 + n))" &
  kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr 10.244.0.0/16 --conntrack-max-per-core 0 \
    --oom-score-adj 0 &
  wait -n
}

# The mounts made here must never reach the machine's own mount namespace.
[[ $(ip netns identify) = "$PREFIX"-* ]] || die "not inside lab '$LAB_NAME'; use cluster.sh"
[ ! -e /etc/resolv.conf ] || mount --bind "$LAB/resolv.conf" /etc/resolv.conf

case ${1:-} in
  control-plane) control_plane "${2:-}" ;;
  node) node "$2" ;;
  exec) shift; exec "$@" ;;
  *) usage ;;
esac
