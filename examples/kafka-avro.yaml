# Ships every container's log to Kafka as Avro, and registers the schema under logs-value.
# A line whose JSON has a status that is no whole number becomes a dead letter.
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: avro
spec:
  inputs:
    - name: pods
      containers: {}
  processors:
    - parseJson: {target: json}
  outputs:
    - name: kafka
      kafka:
        brokers: [kafka.example.com:9092]
        topic: logs
        codec: Avro
        avro:
          registry:
            url: https://registry.example.com
            register: true
          schema: |
            {"type": "record", "name": "Log", "fields": [
              {"name": "timestamp", "type": {"type": "long", "logicalType": "timestamp-micros"}},
              {"name": "id", "type": "string", "eventField": "event.id"},
              {"name": "pod", "type": "string", "eventField": "kubernetes.pod.name"},
              {"name": "message", "type": "string", "default": ""},
              {"name": "status", "type": ["null", "int"], "eventField": "json.status"}
            ]}
