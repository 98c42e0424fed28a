apiVersion: v2
name: spoolship
description: Ships logs from Kubernetes nodes to Kafka through a queue on each node's disk
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.30.0-0"
keywords: [logging, kafka, operator]
