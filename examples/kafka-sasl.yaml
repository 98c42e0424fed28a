# A topic for each namespace, over TLS with SCRAM. In the operator's namespace:
#
#   kubectl create secret generic kafka --namespace spoolship --from-file=password
#   kubectl create configmap kafka-ca --namespace spoolship --from-file=ca.crt
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: logs
spec:
  inputs:
    - {name: pods, containers: {}}
  outputs:
    - name: kafka
      kafka:
        brokers: ["kafka-0.kafka.svc:9093", "kafka-1.kafka.svc:9093"]
        topic: "logs-%{kubernetes.namespace}"
        fallbackTopic: logs-other
        headers:
          node: "%{host.name}"
        tls:
          ca: {configMapKeyRef: {name: kafka-ca, key: ca.crt}}
        sasl:
          mechanism: ScramSha512
          username: shipper
          password: {secretKeyRef: {name: kafka, key: password}}
        properties:
          linger.ms: "20"
