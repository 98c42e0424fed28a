{{- if .Values.openShift.securityContextConstraints.enabled }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: spoolship-agent
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
  # Without it, no agent could start again after an uninstall.
  annotations:
    helm.sh/resource-policy: keep
users:
  - system:serviceaccount:{{ .Release.Namespace }}:spoolship-agent
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
allowedCapabilities: [DAC_READ_SEARCH, NET_BIND_SERVICE]
requiredDropCapabilities: [ALL]
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [configMap, downwardAPI, hostPath, projected, secret]
{{- end }}
