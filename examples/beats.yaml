# Takes Logstash's place for Filebeat, with client certificates. The Secret has the keys that
# cert-manager writes, and must be in the operator's namespace.
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: beats
spec:
  inputs:
    - name: beats
      beats:
        port: 5044
        tls:
          certificate: {secretKeyRef: {name: beats-tls, key: tls.crt}}
          key: {secretKeyRef: {name: beats-tls, key: tls.key}}
          clientCa: {secretKeyRef: {name: beats-tls, key: ca.crt}}
  processors:
    # Logstash keeps this field out of its outputs.
    - removeFields: {fields: ["@metadata"]}
  outputs:
    - name: out
      kafka: {brokers: ["kafka.kafka.svc:9092"], topic: logs}
