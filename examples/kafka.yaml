# The logs of every container, to one Kafka topic.
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: logs
spec:
  inputs:
    - name: pods
      containers: {}
  outputs:
    - name: kafka
      kafka:
        brokers: ["kafka.kafka.svc:9092"]
        topic: logs
