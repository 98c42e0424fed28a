{{/*
Objects have fixed names. Pipelines are cluster-scoped, so two releases would run two agents on
each spool; with fixed names Helm refuses the second.
*/}}

{{- define "spoolship.labels" -}}
app.kubernetes.io/name: spoolship
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "spoolship.operatorSelector" -}}
app.kubernetes.io/name: spoolship
app.kubernetes.io/component: operator
{{- end }}

{{- define "spoolship.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag }}
{{- end }}

{{/* Not empty if agents are system-node-critical. Whoever has changed priorityClass wants that class. */}}
{{- define "spoolship.nodeCritical" -}}
{{- with .Values.agent.priorityClass }}
{{- if and $.Values.agent.nodeCritical .create (eq .name "spoolship-agent") (eq (int64 .value) 1000000) }}true{{ end }}
{{- end }}
{{- end }}

{{/* Takes (list ROOT LABELS). The given labels win, since a Prometheus may select by any. */}}
{{- define "spoolship.labelsWith" -}}
{{ merge dict (last . | default dict) (include "spoolship.labels" (first .) | fromYaml) | toYaml }}
{{- end }}

{{/* Takes "operator" or "agent". A pipeline can override its pods' other labels, but not this one. */}}
{{- define "spoolship.podSelector" -}}
{{- if eq . "operator" -}}
matchLabels:
  {{- include "spoolship.operatorSelector" . | nindent 2 }}
{{- else -}}
matchExpressions:
  - {key: spoolship.dev/pipeline, operator: Exists}
{{- end }}
{{- end }}
