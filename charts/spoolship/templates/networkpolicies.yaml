{{- $settings := .Values.networkPolicy }}
{{- if $settings.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: spoolship-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
spec:
  podSelector:
    {{- include "spoolship.podSelector" "operator" | nindent 4 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 9599}]
      {{- with $settings.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  # No selector can name the API server.
  egress: [{}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: spoolship-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
spec:
  podSelector:
    {{- include "spoolship.podSelector" "agent" | nindent 4 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 9598}]
      {{- with $settings.metricsFrom }}
      from:
        - podSelector:
            {{- include "spoolship.podSelector" "operator" | nindent 12 }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        {{- range $settings.inputPorts }}
        - {port: {{ int . }}}
        {{- else }}
        {{- /* Some network plugins ignore endPort, so it is used only where it has to be. */}}
        {{- if $settings.metricsFrom }}
        - {port: 1, endPort: 9597}
        - {port: 9599, endPort: 65535}
        {{- else }}
        - {protocol: TCP}
        {{- end }}
        {{- end }}
      {{- with $settings.inputsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    {{- $settings.agentEgress | default (list dict) | toYaml | nindent 4 }}
{{- end }}
