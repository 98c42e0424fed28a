{{- if .Values.nodeProtection.enabled }}
# Owns the protection pods, so that they go on uninstall, and when protection is turned off.
apiVersion: v1
kind: ConfigMap
metadata:
  name: spoolship-node-protection
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
{{- end }}
