# Every option on, for the tests. The alerts fire within seconds of trouble.
monitoring:
  scrapeAnnotations: {enabled: true}
  podMonitor: {enabled: true, labels: {release: prometheus}, interval: 1s}
  prometheusRule:
    enabled: true
    labels: {release: prometheus}
    alertLabels: {team: logging}
    runbookUrl: https://wiki.example/spoolship
  alerts:
    oldestEventTooOld: {for: 0s, seconds: 2}
    spoolFull: {for: 0s}
    spoolFillingUp: {for: 0s, backlogSeconds: 1}
    inputFailing: {for: 0s}
    outputFailing: {for: 0s}
    deadLetters: {for: 0s}
    inputFallingBehind: {for: 0s, bytes: 100000}
    agentDown: {for: 0s}
    agentNotScraped: {for: 0s}
    operatorDown: {for: 0s}
  dashboard: {enabled: true, annotations: {grafana_folder: Logging}}
networkPolicy:
  enabled: true
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
