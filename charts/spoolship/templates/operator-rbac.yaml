apiVersion: v1
kind: ServiceAccount
metadata:
  name: spoolship-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
  {{- with .Values.operator.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: spoolship-operator
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
rules:
  # Patching is for the finalizer.
  - apiGroups: [spoolship.dev]
    resources: [shipperpipelines]
    verbs: [get, list, watch, patch]
  - apiGroups: [spoolship.dev]
    resources: [shipperpipelines/status]
    verbs: [patch]
  # Some clusters ask for this before an owner reference may block its owner's deletion.
  - apiGroups: [spoolship.dev]
    resources: [shipperpipelines/finalizers]
    verbs: [update]
  # To notice a node that disappears with a backlog.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: spoolship-operator
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: spoolship-operator}
subjects:
  - kind: ServiceAccount
    name: spoolship-operator
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spoolship-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
rules:
  # Some clusters let only those who may delete an object restore its owner reference.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch, create, patch, delete]
  # To tell which agents a rollout has yet to replace.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [get, list, watch, create, patch, delete]
  # For the ledger of the nodes that hold a spool.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [update]
  # Leader election. RBAC cannot limit `create` to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [spoolship-operator]
    verbs: [get, list, watch, update]
  # To find and replace the agents, and to run the pods that bridge, drain and protect a node.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spoolship-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spoolship-operator}
subjects:
  - kind: ServiceAccount
    name: spoolship-operator
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: spoolship-operator-events
  namespace: default
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
rules:
  # Kubernetes keeps the Events of cluster-scoped objects in this namespace.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: spoolship-operator-events
  namespace: default
  labels:
    {{- include "spoolship.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: spoolship-operator-events}
subjects:
  - kind: ServiceAccount
    name: spoolship-operator
    namespace: {{ .Release.Namespace | quote }}
