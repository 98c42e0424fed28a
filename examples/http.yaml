# Applications post events over HTTPS with a token. The Secrets must be in the operator's namespace,
# and api-tls has the keys that cert-manager writes.
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: events
spec:
  inputs:
    - name: api
      http:
        port: 8080
        bearerToken: {secretKeyRef: {name: api-token, key: token}}
        tls:
          certificate: {secretKeyRef: {name: api-tls, key: tls.crt}}
          key: {secretKeyRef: {name: api-tls, key: tls.key}}
  outputs:
    - name: kafka
      kafka: {brokers: ["kafka.kafka.svc:9092"], topic: events}
