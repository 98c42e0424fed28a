{{- $operator := .Values.operator }}
{{- $selector := include "spoolship.operatorSelector" . | fromYaml }}
{{- $labels := include "spoolship.labels" . | fromYaml }}
{{- $scrape := dict }}
{{- if .Values.monitoring.scrapeAnnotations.enabled }}
{{- $scrape = dict "prometheus.io/scrape" "true" "prometheus.io/port" "9599" "prometheus.io/path" "/metrics" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: spoolship-operator
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict $selector $labels | toYaml | nindent 4 }}
spec:
  replicas: {{ int $operator.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge dict $selector ($operator.podLabels | default dict) $labels | toYaml | nindent 8 }}
      {{- with merge dict ($operator.podAnnotations | default dict) $scrape }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: spoolship-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        {{- with $operator.runAsUser }}
        runAsUser: {{ int64 . }}
        runAsGroup: {{ int64 . }}
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        {{- merge (dict "kubernetes.io/os" "linux") ($operator.nodeSelector | default dict) | toYaml | nindent 8 }}
      # A preference, so that a cluster of one node can run both.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- toYaml $selector | nindent 14 }}
          matchLabelKeys: [pod-template-hash]
      {{- with $operator.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $operator.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $operator.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "spoolship.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [spoolship-operator]
          args:
            - --namespace={{ .Release.Namespace }}
            - --leader-identity=$(POD_NAME)
            - "--listen=[::]:9599"
            - {{ print "--agent-image=" (include "spoolship.image" .) | quote }}
            - --agent-image-pull-policy={{ .Values.image.pullPolicy }}
            {{- range .Values.image.pullSecrets }}
            - {{ print "--agent-image-pull-secret=" .name | quote }}
            {{- end }}
            - --agent-service-account=spoolship-agent
            {{- with .Values.agent.priorityClass.name }}
            - --agent-priority-class={{ . }}
            {{- end }}
            {{- if include "spoolship.nodeCritical" . }}
            - --agent-node-critical
            {{- end }}
            {{- with .Values.agent.seLinuxOptions }}
            - {{ print "--agent-selinux-options=" (toJson .) | quote }}
            {{- end }}
            {{- with .Values.agent.dockerLogs }}
            - {{ print "--agent-docker-logs=" . | quote }}
            {{- end }}
            {{- if .Values.nodeProtection.enabled }}
            - --node-protection={{ .Values.nodeProtection.maxDuration }}
            {{- end }}
            {{- if $scrape }}
            - --agent-scrape-annotations
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: RUST_LOG
              value: {{ quote $operator.logLevel }}
          ports:
            - name: metrics
              containerPort: 9599
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          {{- with $operator.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
