# JSON records from a Kafka topic, to Elasticsearch or OpenSearch. The agents share the partitions,
# and commit an offset only once its event is indexed.
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: indexer
spec:
  inputs:
    - name: bus
      kafka:
        brokers: ["kafka.kafka.svc:9092"]
        topics: [raw]
        group: indexer
        properties:
          # How long the partitions of an agent that died wait for another.
          session.timeout.ms: "10000"
  outputs:
    - name: search
      elasticsearch:
        urls: ["http://search.search.svc:9200"]
        index: raw
