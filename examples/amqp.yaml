# Takes JSON events from a RabbitMQ queue and publishes them to a topic exchange, by service. A
# message is acknowledged once its event is confirmed there. One that names no service goes to the
# queue's dead-letter exchange. The Secret must be in the operator's namespace.
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: router
spec:
  inputs:
    - name: raw
      amqp:
        urls: ["amqp://rabbitmq.messaging.svc"]
        username: shipper
        password: {secretKeyRef: {name: rabbitmq, key: password}}
        queues: [raw-events]
        onRejected: Nack
  outputs:
    - name: routed
      amqp:
        urls: ["amqp://rabbitmq.messaging.svc"]
        username: shipper
        password: {secretKeyRef: {name: rabbitmq, key: password}}
        exchange: events
        routingKey: "service.%{service.name}"
