# Kafka as a replicated queue, second half: what queue-writer.yaml wrote goes on with all its fields,
# and its first id under displaced.event.id. Put your destination in the place of stdout.
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: queue-reader
spec:
  inputs:
    - name: queue
      acknowledge: Delivered
      kafka:
        brokers: ["kafka.kafka.svc:9092"]
        topics: [queue]
        group: queue-reader
  outputs:
    - name: screen
      stdout: {}
