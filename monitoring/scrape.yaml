# For a Prometheus that has no job for annotated pods yet. Needs monitoring.scrapeAnnotations.enabled.
scrape_configs:
  - job_name: spoolship
    # An agent's `namespace` label is that of the logs.
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [spoolship]}
    relabel_configs:
      - {action: keep, source_labels: [__meta_kubernetes_pod_annotation_prometheus_io_scrape], regex: "true"}
      - {action: keep, source_labels: [__meta_kubernetes_pod_phase], regex: Running}
      - source_labels: [__address__, __meta_kubernetes_pod_annotation_prometheus_io_port]
        regex: '(.+):\d+;(\d+)'
        replacement: $1:$2
        target_label: __address__
      - {source_labels: [__meta_kubernetes_pod_annotation_prometheus_io_path], regex: (.+), target_label: __metrics_path__}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
