{{- if and .Values.operator.podDisruptionBudget.enabled (gt (int .Values.operator.replicas) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: spoolship-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A broken operator must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "spoolship.operatorSelector" . | nindent 6 }}
{{- end }}
