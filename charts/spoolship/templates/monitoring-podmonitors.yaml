{{- $settings := .Values.monitoring.podMonitor }}
{{- if $settings.enabled }}
{{- range $component := list "agent" "operator" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: spoolship-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "spoolship.labelsWith" (list $ $settings.labels) | nindent 4 }}
spec:
  selector:
    {{- include "spoolship.podSelector" $component | nindent 4 }}
  podMetricsEndpoints:
    - port: metrics
      {{- with $settings.interval }}
      interval: {{ . }}
      {{- end }}
      # An agent's `namespace` label is that of the logs.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: pod}
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
