{{- $settings := .Values.monitoring.prometheusRule }}
{{- if $settings.enabled }}
{{- $rules := list }}
{{- range $key, $definition := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- $values := get $.Values.monitoring.alerts $key }}
{{- if $values.enabled }}
{{- $expr := $definition.expr }}
{{- $description := $definition.description }}
{{- range $name, $value := $values }}
{{- /* As JSON, a large number has no exponent. */}}
{{- $text := ternary (join "|" $value) (toJson $value) (kindIs "slice" $value) }}
{{- $expr = replace (printf "${%s}" $name) $text $expr }}
{{- $description = replace (printf "${%s}" $name) $text $description }}
{{- end }}
{{- $alert := print "Spoolship" (title $key) }}
{{- $runbook := print $settings.runbookUrl "#" (lower $alert) }}
{{- $annotations := dict "summary" $definition.summary "description" $description "runbook_url" $runbook }}
{{- $labels := merge (dict "severity" $values.severity) ($settings.alertLabels | default dict) }}
{{- $rules = concat $rules ($definition.records | default list) }}
{{- $rules = append $rules (dict "alert" $alert "expr" $expr "for" $values.for "labels" $labels "annotations" $annotations) }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: spoolship
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spoolship.labelsWith" (list . $settings.labels) | nindent 4 }}
spec:
  groups:
    - name: spoolship
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
