# Some namespaces and the nodes' audit logs, to two Kafka clusters, with room for a long outage.
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: production
spec:
  inputs:
    - name: pods
      containers:
        namespaces:
          include: ["shop-*", payments]
          exclude: ["*-test"]
    - name: audit
      files:
        paths: ["/var/log/audit/*.log"]
        exclude: ["**/debug.log"]
  outputs:
    - name: primary
      kafka:
        brokers: ["kafka-0.kafka.svc:9092", "kafka-1.kafka.svc:9092"]
        topic: logs
    - name: archive
      kafka:
        brokers: ["archive.example.com:9092"]
        topic: logs-archive
        partitioning: Spread
        compression: Zstd
  spool:
    hostPath: /var/lib/spoolship
    maxSize: 8Gi
    whenFull: Block
    flushInterval: 250ms
  agent:
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
            - matchExpressions:
                - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 256Mi}
    podLabels: {team: platform}
    podAnnotations:
      prometheus.io/scrape: "true"
      prometheus.io/port: "9598"
    env:
      - {name: RUST_LOG, value: warn}
    terminationGracePeriodSeconds: 60
    maxUnavailable: 25%
