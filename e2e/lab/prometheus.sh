#!/usr/bin/env bash
# Prometheus on the lab's hub, at prometheus.lab:9090.
#
#   prometheus.sh start | stop
#
# It finds the agents through the API server, by their label and port name, and adds the labels
# `pod` and `node`. It scrapes every second.
set -euo pipefail
# shellcheck source=e2e/lab/common.sh
. "$(dirname "$(realpath "$0")")/common.sh"

start() {
  cat >"$LAB/prometheus.yaml" <<YAML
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
  start_server prometheus hub "$LAB_SCRIPTS/host.sh" exec prometheus --config.file "$LAB/prometheus.yaml" \
    --storage.tsdb.path "$LAB/prometheus" --web.listen-address $HUB:9090
  wait_for_server prometheus on_hub timeout 5 busybox wget -q -O- -Y off http://$HUB:9090/-/ready
}

case ${1:-}/$# in
  start/1) require_lab; start ;;
  stop/1) require_lab; stop_server prometheus TERM ;;
  *) usage ;;
esac
