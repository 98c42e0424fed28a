# Kept on uninstall, as the pipelines are, so that their agents go on working.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: spoolship-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
  annotations:
    {{- merge (dict "helm.sh/resource-policy" "keep") (.Values.agent.serviceAccount.annotations | default dict) | toYaml | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spoolship-agent
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
rules:
  # For labels. An agent asks only for its own node's pods, which RBAC cannot express.
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spoolship-agent
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spoolship-agent}
subjects:
  - kind: ServiceAccount
    name: spoolship-agent
    namespace: {{ .Release.Namespace | quote }}
