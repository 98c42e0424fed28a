# Kafka as a replicated queue, first half: every node's logs go to a topic, where the loss of the
# node no longer harms them. queue-reader.yaml is the second half.
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: queue-writer
spec:
  inputs:
    - name: pods
      containers: {root: /var/log/pods}
  outputs:
    - name: queue
      kafka:
        brokers: ["kafka.kafka.svc:9092"]
        topic: queue
