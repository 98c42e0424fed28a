{{- if include "spoolship.nodeCritical" . }}
# GKE admits system-node-critical outside kube-system only in a namespace that has such a quota.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: spoolship-node-critical
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
  # Without it, no agent could start again after an uninstall.
  annotations:
    helm.sh/resource-policy: keep
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
{{- end }}
