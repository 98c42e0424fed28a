#!/usr/bin/env bash
# Prometheus on the lab's hub, at prometheus.lab:9090.
#
#   prometheus.sh start [CONFIG] | stop
#
# Without a CONFIG file, it finds the agents through the API server, by their label and port name,
# adds the labels `pod` and `node`, and scrapes every second. Each start begins without history.
set -euo pipefail
# shellcheck source=e2e/lab/common.sh
. "$(dirname "$(realpath "$0")")/common.sh"

default_config() {
  cat <<YAML
global: {scrape_interval: 1s, scrape_timeout: 1s}
scrape_configs:
  - job_name: spoolship-agents
    kubernetes_sd_configs: [{role: pod, kubeconfig_file: $KUBECONFIG}]
    relabel_configs:
      - {action: keep, source_labels: [__meta_kubernetes_pod_labelpresent_spoolship_dev_pipeline], regex: "true"}
      - {action: keep, source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
YAML
}

start() {
  is_stopped prometheus || die "prometheus is already running"
  if [ $# = 0 ]; then default_config; else cat "$1"; fi >"$LAB/prometheus.yaml"
  rm -rf "$LAB/prometheus"
  start_server prometheus hub "$LAB_SCRIPTS/host.sh" exec prometheus --config.file "$LAB/prometheus.yaml" \
    --storage.tsdb.path "$LAB/prometheus" --web.listen-address $HUB:9090
  wait_for_server prometheus on_hub timeout 5 busybox wget -q -O- -Y off http://$HUB:9090/-/ready
}

case ${1:-}/$# in
  start/[12]) require_lab; start "${@:2}" ;;
  stop/1) require_lab; stop_server prometheus TERM ;;
  *) usage ;;
esac
