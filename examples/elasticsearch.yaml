# A daily index in Elasticsearch or OpenSearch. Events that the mapping refuses become dead letters.
#
#   kubectl create secret generic search --namespace spoolship --from-file=password --from-file=ca.crt
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: logs
spec:
  inputs:
    - {name: pods, containers: {}}
  outputs:
    - name: search
      elasticsearch:
        urls: ["https://search-0.search.svc:9200", "https://search-1.search.svc:9200"]
        index: "pods-%{+yyyy.MM.dd}"
        basicAuth:
          username: shipper
          password: {secretKeyRef: {name: search, key: password}}
        tls:
          ca: {secretKeyRef: {name: search, key: ca.crt}}
  deadLetters:
    maxSize: 1Gi
