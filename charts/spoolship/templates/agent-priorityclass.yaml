{{- with .Values.agent.priorityClass }}
{{- if .create }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ required "set agent.priorityClass.name, or agent.priorityClass.create=false" .name | quote }}
  labels:
    {{- include "spoolship.labels" $ | nindent 4 }}
  # Without it, no agent could start again after an uninstall.
  annotations:
    helm.sh/resource-policy: keep
value: {{ int64 .value }}
description: Spoolship's agents, which must run on every node for its logs to be collected.
{{- end }}
{{- end }}
