# Two Logstash servers' beats inputs, with a client certificate. The Secret has the keys that
# cert-manager writes, and must be in the operator's namespace.
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: logs
spec:
  inputs:
    - {name: pods, containers: {}}
  outputs:
    - name: relay
      logstash:
        hosts: ["logstash-0.logstash.svc:5044", "logstash-1.logstash.svc:5044"]
        tls:
          ca: {secretKeyRef: {name: shipper-tls, key: ca.crt}}
          certificate: {secretKeyRef: {name: shipper-tls, key: tls.crt}}
          key: {secretKeyRef: {name: shipper-tls, key: tls.key}}
