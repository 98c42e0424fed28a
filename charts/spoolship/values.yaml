# One image holds the operator and the agent. None is published: build and push your own.
image:
  repository: localhost/spoolship
  tag: dev
  pullPolicy: IfNotPresent
  # Secrets in the release's namespace, as [{name: NAME}], for the operator and the agents.
  pullSecrets: []

crd:
  # The CRD is upgraded with the chart and kept on uninstall. False leaves it to you.
  install: true

operator:
  # One leads and the others stand by. They prefer different nodes.
  replicas: 2
  podDisruptionBudget:
    # Has evictions take one ready replica at a time. Left out with fewer than two replicas.
    enabled: true
  # A RUST_LOG filter.
  logLevel: info
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
    limits:
      memory: 256Mi
  serviceAccount:
    annotations: {}
  podLabels: {}
  podAnnotations: {}
  # Added to kubernetes.io/os=linux.
  nodeSelector: {}
  affinity: {}
  tolerations: []
  priorityClassName: ""

# What all agents share. The rest is in each pipeline's spec.agent.
agent:
  serviceAccount:
    annotations: {}
  # A high priority lets an agent onto a full node, and has it evicted late.
  priorityClass:
    # False uses an existing class of this name, or none if the name is empty.
    create: true
    name: spoolship-agent
    value: 1000000
