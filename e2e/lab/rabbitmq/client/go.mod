module spoolship.dev/e2e/amqp-client

go 1.19

require github.com/rabbitmq/amqp091-go v1.9.0
