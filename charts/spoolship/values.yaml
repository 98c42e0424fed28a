# One image holds the operator and the agent. None is published: build and push your own.
image:
  # The image's name, with its registry.
  repository: localhost/spoolship
  # A tag that looks like a number needs quotes, or --set-string.
  tag: dev
  # When the image is pulled.
  pullPolicy: IfNotPresent
  # Secrets in the release's namespace, as [{name: NAME}], for the operator and the agents.
  pullSecrets: []

crd:
  # The CRD is upgraded with the chart and kept on uninstall. With false, apply files/crd.yaml yourself.
  install: true

operator:
  # One leads and the others stand by. They prefer different nodes.
  replicas: 2
  podDisruptionBudget:
    # Has evictions take one ready replica at a time. Left out with fewer than two replicas.
    enabled: true
  # A RUST_LOG filter.
  logLevel: info
  # The operator's container's requests and limits.
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
    limits:
      memory: 256Mi
  serviceAccount:
    # Added to the operator's service account.
    annotations: {}
  # Added to the operator's pods.
  podLabels: {}
  # Added to the operator's pods.
  podAnnotations: {}
  # Added to kubernetes.io/os=linux.
  nodeSelector: {}
  # As in a pod.
  affinity: {}
  # As in a pod.
  tolerations: []
  # As in a pod.
  priorityClassName: ""
  # The operator's user and group. Set it to null on OpenShift, which assigns its own. Elsewhere the pod then cannot start.
  runAsUser: 65532

# What all agents share. The rest is in each pipeline's spec.agent.
agent:
  serviceAccount:
    # Added to the agents' service account.
    annotations: {}
  # Makes agents system-node-critical, which disk pressure does not evict and a shutdown stops last. Changing priorityClass turns this off too.
  nodeCritical: true
  # The class of agents that are not node-critical, or whose cluster refuses that.
  priorityClass:
    # False uses an existing class of this name, or none if the name is empty.
    create: true
    # The class of agents whose pipeline names none.
    name: spoolship-agent
    # Kubernetes cannot change a class's value: change the name with it.
    value: 1000000
  # The SELinux context of agents whose pipeline has none. Nodes that enforce SELinux need {type: spc_t} or the like.
  seLinuxOptions: {}
  # Where Docker keeps the logs that /var/log/pods links to. Agents mount it read-only. Empty mounts nothing.
  dockerLogs: /var/lib/docker/containers

openShift:
  securityContextConstraints:
    # A SecurityContextConstraints that allows the agents' account host folders, user 0 and any SELinux context.
    enabled: false

nodeProtection:
  # Runs a small pod on a node whose delivery has stalled, so that Cluster Autoscaler and Karpenter leave the node alone.
  enabled: true
  # The longest that one stall keeps a node protected, in s, m or h.
  maxDuration: 1h

monitoring:
  scrapeAnnotations:
    # Puts prometheus.io/scrape, port and path on all pods, for plain Prometheus. A change rolls the agents.
    enabled: false
  podMonitor:
    # PodMonitors for the agents and the operator. Needs the Prometheus Operator.
    enabled: false
    # Added to the PodMonitors, for a Prometheus that selects them by label.
    labels: {}
    # Between scrapes; empty leaves it to Prometheus. The alerts need 2m or less.
    interval: 30s
  prometheusRule:
    # A PrometheusRule with the alerts below. Needs the Prometheus Operator.
    enabled: false
    # Added to the PrometheusRule, for a Prometheus that selects it by label.
    labels: {}
    # Added to every alert, for routing.
    alertLabels: {}
    # Where your readers find docs/alerts.md. Each alert links to its heading there.
    runbookUrl: docs/alerts.md
  # Each has enabled, for (how long it must hold before it fires) and a severity label.
  alerts:
    # An event has waited too long for an output.
    oldestEventTooOld:
      enabled: true
      for: 5m
      severity: warning
      # The age that is too old.
      seconds: 900
    # A spool is full, or pauses its inputs.
    spoolFull:
      enabled: true
      for: 5m
      severity: critical
      # The share of the spool's capacity that counts as full.
      ratio: 0.9
    # A spool is predicted to fill, from its last 30 minutes.
    spoolFillingUp:
      enabled: true
      for: 10m
      severity: warning
      # How far to look ahead.
      withinSeconds: 7200
      # A spool whose oldest event is younger has no backlog, and is left out.
      backlogSeconds: 60
    # An input reports an error, such as a missing root or a denied permission.
    inputFailing:
      enabled: true
      for: 5m
      severity: warning
    # An output has retried for 5 minutes and delivered nothing.
    outputFailing:
      enabled: true
      for: 5m
      severity: warning
    # An output has dead letters.
    deadLetters:
      enabled: true
      for: 5m
      severity: warning
      # How many are tolerated, over all nodes.
      events: 0
    # An agent has counted a loss or a gap in the last 15 minutes.
    dataLost:
      enabled: true
      for: 0s
      severity: critical
      # Reasons that raise no alert.
      ignoredReasons: [dead_letter_purged]
    # The operator has given up a spool in the last 15 minutes.
    backlogAbandoned:
      enabled: true
      for: 0s
      severity: critical
    # An input has much left to read.
    inputFallingBehind:
      enabled: true
      for: 10m
      severity: warning
      # Unread bytes of log files on one node.
      bytes: 20971520
      # Unread Kafka records of one agent.
      records: 100000
    # A selected node has no agent that is ready and answers.
    agentDown:
      enabled: true
      for: 15m
      severity: critical
    # Prometheus has no metrics from a ready agent, or from a node that is being drained.
    agentNotScraped:
      enabled: true
      for: 15m
      severity: warning
    # No operator leads, or none is scraped.
    operatorDown:
      enabled: true
      for: 5m
      severity: warning
  dashboard:
    # A ConfigMap with the Grafana dashboard, for Grafana's sidecar.
    enabled: false
    # Added to the ConfigMap. The sidecar selects by label.
    labels:
      grafana_dashboard: "1"
    # Added to the ConfigMap, such as the sidecar's folder annotation.
    annotations: {}
    # Where the ConfigMap goes. Empty is the release's namespace.
    namespace: ""

networkPolicy:
  # Policies for the operator and the agents. They allow all that Spoolship uses, until the lists below narrow them.
  enabled: false
  # NetworkPolicy peers that may reach the metrics ports, besides the operator. Empty is anyone.
  metricsFrom: []
  # NetworkPolicy peers that may reach the http and beats inputs. Empty is anyone.
  inputsFrom: []
  # Those inputs' ports. Empty is all but the metrics port, which with metricsFrom needs a network plugin that knows endPort.
  inputPorts: []
  # NetworkPolicy egress rules for the agents. They must allow DNS, the API server, and every broker and output. Empty is anywhere.
  agentEgress: []
