# Parses JSON logs, drops noise, hides secrets, and sends errors to a second topic as well.
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: shaped
spec:
  inputs:
    - name: pods
      containers:
        multiline: {preset: Java}
        excludeLines: ['GET /healthz']
  processors:
    - parseJson: {}
      when:
        all: [{field: message, matches: '^\{'}]
    - timestamp: {field: json.time, formats: [Rfc3339, UnixMs]}
      when:
        all: [{field: json.time, exists: true}]
    - rename: {from: json.level, to: log.level}
    - drop: {}
      when:
        all: [{field: log.level, equals: debug}]
        none: [{field: kubernetes.namespace, equals: staging}]
    - redact:
        fields: [json.password]
        patterns: ['Bearer (?<secret>[-\w.~+/=]+)']
    - addFields:
        fields: {orchestrator.cluster.name: production}
  outputs:
    - name: everything
      kafka: {brokers: ["kafka.kafka.svc:9092"], topic: logs}
    - name: errors
      when:
        any:
          - {field: log.level, matches: '(?i)^(error|fatal)$'}
          - {field: log.flags, equals: multiline}
      processors:
        - removeFields: {fields: [kubernetes.labels, log.file]}
      kafka: {brokers: ["kafka.kafka.svc:9092"], topic: errors}
