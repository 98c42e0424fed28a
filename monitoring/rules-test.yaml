# For `promtool test rules`. Series have one sample a minute. In each test, `well` must stay quiet.
rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: an old event, or an age that cannot be read
    interval: 1m
    input_series:
      - {series: 'spoolship_queue_oldest_event_age_seconds{pipeline="logs", output="kafka", node="a"}', values: 0+60x30}
      - {series: 'spoolship_queue_oldest_event_age_seconds{pipeline="well", output="kafka", node="a"}', values: 900x30}
      - {series: 'spoolship_queue_oldest_event_age_seconds{pipeline="disk", output="kafka", node="a"}', values: 0x21 NaN NaN NaN NaN NaN NaN NaN}
    alert_rule_test:
      - {eval_time: 20m, alertname: SpoolshipOldestEventTooOld}
      - eval_time: 21m
        alertname: SpoolshipOldestEventTooOld
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: logs, output: kafka}
            exp_annotations:
              summary: Logs are arriving late.
              description: Pipeline logs has held an event for output kafka for 21m 0s.
              runbook_url: docs/alerts.md#spoolshipoldesteventtooold
    promql_expr_test:
      - expr: count by (pipeline) (ALERTS{alertstate="firing", alertname="SpoolshipOldestEventTooOld"})
        eval_time: 28m
        exp_samples: [{labels: '{pipeline="logs"}', value: 1}, {labels: '{pipeline="disk"}', value: 1}]

  - name: a spool at its size, and one paused by a full disk
    interval: 1m
    input_series:
      - {series: 'spoolship_queue_disk_bytes{pipeline="logs", node="a"}', values: 95x20}
      - {series: 'spoolship_queue_capacity_bytes{pipeline="logs", node="a"}', values: 100x20}
      - {series: 'spoolship_queue_blocked_seconds_total{pipeline="logs", node="b"}', values: 0x9 60+60x10}
      - {series: 'spoolship_queue_disk_bytes{pipeline="well", node="a"}', values: 80x20}
      - {series: 'spoolship_queue_capacity_bytes{pipeline="well", node="a"}', values: 100x20}
      - {series: 'spoolship_queue_blocked_seconds_total{pipeline="well", node="a"}', values: 500+1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: SpoolshipSpoolFull}
      - eval_time: 5m
        alertname: SpoolshipSpoolFull
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: logs, node: a}
            exp_annotations:
              summary: A spool has no room for new logs.
              description: The spool of pipeline logs on a is full, or its disk is.
              runbook_url: docs/alerts.md#spoolshipspoolfull
    promql_expr_test:
      - expr: count by (pipeline, node) (ALERTS{alertstate="firing", alertname="SpoolshipSpoolFull"})
        eval_time: 20m
        exp_samples: [{labels: '{pipeline="logs", node="a"}', value: 1}, {labels: '{pipeline="logs", node="b"}', value: 1}]

  - name: a growing backlog, but not a slow one, nor a healthy spool's newest segment
    interval: 1m
    input_series:
      - {series: 'spoolship_queue_disk_bytes{pipeline="logs", node="a"}', values: 0+10x30}
      - {series: 'spoolship_queue_capacity_bytes{pipeline="logs", node="a"}', values: 1000x30}
      - {series: 'spoolship_queue_oldest_event_age_seconds{pipeline="logs", node="a"}', values: 0+60x30}
      - {series: 'spoolship_queue_disk_bytes{pipeline="well", node="a"}', values: 0+1x30}
      - {series: 'spoolship_queue_capacity_bytes{pipeline="well", node="a"}', values: 1000x30}
      - {series: 'spoolship_queue_oldest_event_age_seconds{pipeline="well", node="a"}', values: 0+60x30}
      - {series: 'spoolship_queue_disk_bytes{pipeline="well", node="b"}', values: 0+10x30}
      - {series: 'spoolship_queue_capacity_bytes{pipeline="well", node="b"}', values: 1000x30}
      - {series: 'spoolship_queue_oldest_event_age_seconds{pipeline="well", node="b"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 11m, alertname: SpoolshipSpoolFillingUp}
      - eval_time: 20m
        alertname: SpoolshipSpoolFillingUp
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: logs, node: a}
            exp_annotations:
              summary: A spool is predicted to fill.
              description: At its present rate, the spool of pipeline logs on a is full within 2h 0m 0s.
              runbook_url: docs/alerts.md#spoolshipspoolfillingup

  - name: a backlog on a disk that others fill, but not a new pod's first samples
    interval: 1m
    input_series:
      - {series: 'spoolship_queue_disk_bytes{pipeline="logs", node="a"}', values: 100x60}
      - {series: 'spoolship_queue_capacity_bytes{pipeline="logs", node="a"}', values: 1000-10x60}
      - {series: 'spoolship_queue_oldest_event_age_seconds{pipeline="logs", node="a"}', values: 600x60}
      - {series: 'spoolship_queue_disk_bytes{pipeline="well", node="a", pod="old"}', values: 100x30 stale}
      - {series: 'spoolship_queue_capacity_bytes{pipeline="well", node="a", pod="old"}', values: 1000x30 stale}
      - {series: 'spoolship_queue_disk_bytes{pipeline="well", node="a", pod="new"}', values: _x31 100 120x30}
      - {series: 'spoolship_queue_capacity_bytes{pipeline="well", node="a", pod="new"}', values: _x31 1000x30}
      - {series: 'spoolship_queue_oldest_event_age_seconds{pipeline="well", node="a"}', values: 600x60}
    promql_expr_test:
      - expr: count by (pipeline) (count_over_time(ALERTS{alertname="SpoolshipSpoolFillingUp"}[1h]))
        eval_time: 55m
        exp_samples: [{labels: '{pipeline="logs"}', value: 2}]

  - name: a lasting error of an input, but not a short one, and each node once
    interval: 1m
    input_series:
      - {series: 'spoolship_input_failing{pipeline="logs", input="pods", node="a", pod="old"}', values: 1x5 stale}
      - {series: 'spoolship_input_failing{pipeline="logs", input="pods", node="a", pod="bridge"}', values: _x5 1x4 0x5}
      - {series: 'spoolship_input_failing{pipeline="logs", input="pods", node="b"}', values: 1x9 0x5}
      - {series: 'spoolship_input_failing{pipeline="logs", input="pods", node="c"}', values: 0x15}
      - {series: 'spoolship_input_failing{pipeline="well", input="pods", node="a"}', values: 1x3 0x12}
    alert_rule_test:
      - {eval_time: 4m, alertname: SpoolshipInputFailing}
      - eval_time: 5m
        alertname: SpoolshipInputFailing
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: logs, input: pods}
            exp_annotations:
              summary: An input cannot read.
              description: Input pods of pipeline logs is failing on 2 node(s).
              runbook_url: docs/alerts.md#spoolshipinputfailing
      - {eval_time: 10m, alertname: SpoolshipInputFailing}

  - name: retries without deliveries, but not with them, nor an idle output
    interval: 1m
    input_series:
      - {series: 'spoolship_output_retries_total{pipeline="logs", output="kafka", node="a", reason="timeout"}', values: 0+9x20}
      - {series: 'spoolship_output_delivered_events_total{pipeline="logs", output="kafka", node="a"}', values: 70x20}
      - {series: 'spoolship_output_retries_total{pipeline="logs", output="kafka", node="b", reason="denied"}', values: 0+9x20}
      - {series: 'spoolship_output_delivered_events_total{pipeline="logs", output="kafka", node="b"}', values: 0x20}
      - {series: 'spoolship_output_retries_total{pipeline="well", output="kafka", node="a", reason="throttled"}', values: 0+9x20}
      - {series: 'spoolship_output_delivered_events_total{pipeline="well", output="kafka", node="a"}', values: 0+1x20}
      - {series: 'spoolship_output_retries_total{pipeline="well", output="kafka", node="b", reason="timeout"}', values: 9x20}
      - {series: 'spoolship_output_delivered_events_total{pipeline="well", output="kafka", node="b"}', values: 70x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: SpoolshipOutputFailing}
      - eval_time: 10m
        alertname: SpoolshipOutputFailing
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: logs, output: kafka}
            exp_annotations:
              summary: An output retries and delivers nothing.
              description: Output kafka of pipeline logs is failing on 2 node(s).
              runbook_url: docs/alerts.md#spoolshipoutputfailing

  - name: retries that a rollout does not end, but not those that it does
    interval: 1m
    input_series:
      - {series: 'spoolship_output_retries_total{pipeline="logs", output="kafka", node="a", pod="old"}', values: 0+9x3 stale}
      - {series: 'spoolship_output_retries_total{pipeline="logs", output="kafka", node="a", pod="new"}', values: _x5 0+9x10}
      - {series: 'spoolship_queue_depth_events{pipeline="logs", output="kafka", node="a", pod="new"}', values: _x5 60x10}
      # The second agent delivered the backlog, and was never scraped.
      - {series: 'spoolship_output_retries_total{pipeline="well", output="kafka", node="a", pod="old"}', values: 0+9x3 stale}
      - {series: 'spoolship_output_retries_total{pipeline="well", output="kafka", node="a", pod="new"}', values: _x5 0x10}
      - {series: 'spoolship_output_delivered_events_total{pipeline="well", output="kafka", node="a", pod="new"}', values: _x5 0x10}
      - {series: 'spoolship_queue_depth_events{pipeline="well", output="kafka", node="a", pod="new"}', values: _x5 0x10}
    promql_expr_test:
      - expr: count by (pipeline) (ALERTS{alertstate="firing", alertname="SpoolshipOutputFailing"})
        eval_time: 6m
        exp_samples: [{labels: '{pipeline="logs"}', value: 1}]

  - name: dead letters until they are replayed, counted once if scraped twice
    interval: 1m
    input_series:
      - {series: 'spoolship_dead_letter_events{pipeline="logs", output="kafka", node="a", job="one"}', values: 3x10 0x5}
      - {series: 'spoolship_dead_letter_events{pipeline="logs", output="kafka", node="a", job="two"}', values: 3x10 0x5}
      - {series: 'spoolship_dead_letter_events{pipeline="logs", output="kafka", node="b"}', values: 4x10 0x5}
      - {series: 'spoolship_dead_letter_events{pipeline="well", output="kafka", node="a"}', values: 0x15}
    alert_rule_test:
      - eval_time: 5m
        alertname: SpoolshipDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: logs, output: kafka}
            exp_annotations:
              summary: Rejected events wait for a replay.
              description: Pipeline logs holds 7 dead letter(s) of output kafka.
              runbook_url: docs/alerts.md#spoolshipdeadletters
      - {eval_time: 11m, alertname: SpoolshipDeadLetters}

  - name: a loss that a new pod reports after an hour without an agent
    interval: 1m
    input_series:
      - {series: 'spoolship_lost_events_total{pipeline="logs", node="a", pod="old", reason="vanished_unread"}', values: 0x20 stale}
      - {series: 'spoolship_lost_bytes_total{pipeline="logs", node="a", pod="old", reason="vanished_unread"}', values: 0x20 stale}
      - {series: 'spoolship_lost_events_total{pipeline="logs", node="a", pod="new", reason="vanished_unread"}', values: _x80 0x30}
      - {series: 'spoolship_lost_bytes_total{pipeline="logs", node="a", pod="new", reason="vanished_unread"}', values: _x80 4096x30}
      # An old total, from before the rules were loaded, that comes back under a new name.
      - {series: 'spoolship_lost_events_total{pipeline="well", node="a", pod="old", reason="damaged"}', values: 7x20 stale}
      - {series: 'spoolship_lost_bytes_total{pipeline="well", node="a", pod="old", reason="damaged"}', values: 70x20 stale}
      - {series: 'spoolship_lost_events_total{pipeline="well", node="a", pod="new", reason="damaged"}', values: _x80 7x30}
      - {series: 'spoolship_lost_bytes_total{pipeline="well", node="a", pod="new", reason="damaged"}', values: _x80 70x30}
      # A spool that was replaced, and a purge.
      - {series: 'spoolship_input_gaps_total{pipeline="well", node="b"}', values: 2x75 0x35}
      - {series: 'spoolship_lost_events_total{pipeline="well", node="b", reason="dead_letter_purged"}', values: 0 1x75 2x35}
      - {series: 'spoolship_lost_bytes_total{pipeline="well", node="b", reason="dead_letter_purged"}', values: 0 9x75 18x35}
    alert_rule_test:
      - {eval_time: 5m, alertname: SpoolshipDataLost}
      - {eval_time: 15m, alertname: SpoolshipDataLost}
      - {eval_time: 79m, alertname: SpoolshipDataLost}
      - eval_time: 80m
        alertname: SpoolshipDataLost
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: logs, node: a, reason: vanished_unread}
            exp_annotations:
              summary: Logs were lost.
              description: "Pipeline logs lost logs on a: vanished_unread."
              runbook_url: docs/alerts.md#spoolshipdatalost
      - {eval_time: 96m, alertname: SpoolshipDataLost}

  - name: first and further losses and gaps, before and after the records are 15 minutes old
    interval: 1m
    input_series:
      - {series: 'spoolship_input_gaps_total{pipeline="logs", node="first-gap"}', values: 0x2 1x60}
      - {series: 'spoolship_input_gaps_total{pipeline="logs", node="more-gaps"}', values: 4x2 5x36 6x20}
      - {series: 'spoolship_lost_events_total{pipeline="logs", node="first-loss", reason="expired_unread"}', values: 0x2 8x60}
      - {series: 'spoolship_lost_bytes_total{pipeline="logs", node="first-loss", reason="expired_unread"}', values: 0x60}
      - {series: 'spoolship_input_gaps_total{pipeline="logs", node="new-spool"}', values: 9x30 0x8 1x20}
    promql_expr_test:
      - expr: &losses count by (node, reason) (ALERTS{alertstate="firing", alertname="SpoolshipDataLost"})
        eval_time: 3m
        exp_samples:
          - {labels: '{node="first-gap", reason="gap"}', value: 1}
          - {labels: '{node="more-gaps", reason="gap"}', value: 1}
          - {labels: '{node="first-loss", reason="expired_unread"}', value: 1}
      - {expr: *losses, eval_time: 39m, exp_samples: []}
      - expr: *losses
        eval_time: 40m
        exp_samples:
          - {labels: '{node="more-gaps", reason="gap"}', value: 1}
          - {labels: '{node="new-spool", reason="gap"}', value: 1}

  - name: a rollout, whose series move to a second agent and back, with an overlap and a gap
    interval: 1m
    input_series:
      - {series: 'spoolship_operator_leader', values: 1x60}
      - {series: 'spoolship_operator_agents{pipeline="logs", state="desired"}', values: 1x60}
      - {series: 'spoolship_operator_agents{pipeline="logs", state="ready"}', values: 1x20 0 1x40}
      - {series: 'spoolship_queue_info{pipeline="logs", node="a", pod="old"}', values: 1x20 stale}
      - {series: 'spoolship_queue_info{pipeline="logs", node="a", pod="bridge"}', values: _x20 1x2 stale}
      - {series: 'spoolship_queue_info{pipeline="logs", node="a", pod="new"}', values: _x24 1x40}
      - {series: 'spoolship_input_gaps_total{pipeline="logs", node="a", pod="old"}', values: 2x20 stale}
      - {series: 'spoolship_input_gaps_total{pipeline="logs", node="a", pod="bridge"}', values: _x20 2x2 stale}
      - {series: 'spoolship_input_gaps_total{pipeline="logs", node="a", pod="new"}', values: _x24 2x40}
      - {series: 'spoolship_dead_letter_events{pipeline="logs", output="kafka", node="a", pod="old"}', values: 3x20 stale}
      - {series: 'spoolship_dead_letter_events{pipeline="logs", output="kafka", node="a", pod="bridge"}', values: _x20 3x2 stale}
      - {series: 'spoolship_dead_letter_events{pipeline="logs", output="kafka", node="a", pod="new"}', values: _x24 3x40}
      # The same within the first 15 minutes of the records.
      - {series: 'spoolship_input_gaps_total{pipeline="logs", node="b", pod="old"}', values: 2x4 stale}
      - {series: 'spoolship_input_gaps_total{pipeline="logs", node="b", pod="bridge"}', values: _x4 2x2 stale}
      - {series: 'spoolship_input_gaps_total{pipeline="logs", node="b", pod="new"}', values: _x8 2x55}
    alert_rule_test:
      - eval_time: 20m
        alertname: SpoolshipDeadLetters
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: logs, output: kafka}
            exp_annotations:
              summary: Rejected events wait for a replay.
              description: Pipeline logs holds 3 dead letter(s) of output kafka.
              runbook_url: docs/alerts.md#spoolshipdeadletters
    promql_expr_test:
      - expr: count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 55m
        exp_samples: [{labels: '{alertname="SpoolshipDeadLetters"}', value: 1}]

  - name: a spool given up by the leader, and then by a new one before its first scrape
    interval: 1m
    input_series:
      - {series: 'spoolship_operator_abandoned_spools_total{pipeline="logs", reason="node_gone", pod="old"}', values: 0x19 1x20 stale}
      - {series: 'spoolship_operator_abandoned_spools_total{pipeline="logs", reason="node_gone", pod="new"}', values: _x45 1x30}
      - {series: 'spoolship_operator_abandoned_spools_total{pipeline="well", reason="node_gone", pod="new"}', values: _x45 0x30}
    alert_rule_test:
      - {eval_time: 19m, alertname: SpoolshipBacklogAbandoned}
      - eval_time: 20m
        alertname: SpoolshipBacklogAbandoned
        exp_alerts: &abandoned
          - exp_labels: {severity: critical, pipeline: logs, reason: node_gone}
            exp_annotations:
              summary: A spool was given up before it was drained.
              description: "Pipeline logs gave up a node's backlog: node_gone."
              runbook_url: docs/alerts.md#spoolshipbacklogabandoned
      - {eval_time: 44m, alertname: SpoolshipBacklogAbandoned}
      - {eval_time: 45m, alertname: SpoolshipBacklogAbandoned, exp_alerts: *abandoned}
      - {eval_time: 61m, alertname: SpoolshipBacklogAbandoned}

  - name: lasting lag in files or in Kafka, but not a burst
    interval: 1m
    input_series:
      - {series: 'spoolship_input_lag_bytes{pipeline="logs", node="a", input="pods"}', values: 30000000x30}
      - {series: 'spoolship_input_lag_records{pipeline="logs", node="a", input="bus"}', values: 0x9 200000x20}
      - {series: 'spoolship_input_lag_bytes{pipeline="well", node="a", input="pods"}', values: 30000000x5 100x25}
    alert_rule_test:
      - {eval_time: 9m, alertname: SpoolshipInputFallingBehind}
      - eval_time: 10m
        alertname: SpoolshipInputFallingBehind
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: logs, node: a, input: pods}
            exp_annotations:
              summary: An input does not keep up.
              description: Input pods of pipeline logs is falling behind on a.
              runbook_url: docs/alerts.md#spoolshipinputfallingbehind
    promql_expr_test:
      - expr: count by (input) (ALERTS{alertstate="firing", alertname="SpoolshipInputFallingBehind"})
        eval_time: 20m
        exp_samples: [{labels: '{input="pods"}', value: 1}, {labels: '{input="bus"}', value: 1}]

  - name: an agent that never started or does not answer, but not a rollout
    interval: 1m
    input_series:
      - {series: 'spoolship_operator_agents{pipeline="logs", state="desired"}', values: 3x30}
      - {series: 'spoolship_operator_agents{pipeline="logs", state="ready"}', values: 2x30}
      - {series: 'spoolship_operator_agents{pipeline="mute", state="unreachable"}', values: 0x4 1x25}
      - {series: 'spoolship_operator_agents{pipeline="well", state="desired"}', values: 3x30}
      - {series: 'spoolship_operator_agents{pipeline="well", state="ready"}', values: 2x10 3x20}
      - {series: 'spoolship_operator_agents{pipeline="well", state="unreachable"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: SpoolshipAgentDown}
      - eval_time: 15m
        alertname: SpoolshipAgentDown
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: logs}
            exp_annotations:
              summary: A node has no working agent.
              description: 1 agent(s) of pipeline logs are not ready, or do not answer.
              runbook_url: docs/alerts.md#spoolshipagentdown
    promql_expr_test:
      - expr: count by (pipeline) (ALERTS{alertstate="firing", alertname="SpoolshipAgentDown"})
        eval_time: 20m
        exp_samples: [{labels: '{pipeline="logs"}', value: 1}, {labels: '{pipeline="mute"}', value: 1}]

  - name: ready agents and draining nodes of which some, or all, are not scraped
    interval: 1m
    input_series:
      - {series: 'spoolship_operator_agents{pipeline="logs", state="ready"}', values: 2x30}
      - {series: 'spoolship_queue_info{pipeline="logs", node="a", job="one"}', values: 1x30}
      - {series: 'spoolship_queue_info{pipeline="logs", node="a", job="two"}', values: 1x30}
      - {series: 'spoolship_operator_agents{pipeline="none", state="ready"}', values: 0x4 2x25}
      - {series: 'spoolship_operator_agents{pipeline="well", state="ready"}', values: 1x30}
      - {series: 'spoolship_queue_info{pipeline="well", node="a"}', values: 1x30}
      - {series: 'spoolship_operator_spools_draining{pipeline="well"}', values: 1x30}
      - {series: 'spoolship_queue_info{pipeline="well", node="b"}', values: 1x30}
      - {series: 'spoolship_operator_agents{pipeline="left", state="ready"}', values: 1x30}
      - {series: 'spoolship_operator_spools_draining{pipeline="left"}', values: 0x4 1x25}
      - {series: 'spoolship_queue_info{pipeline="left", node="a"}', values: 1x30}
      - {series: 'spoolship_operator_spools_draining{pipeline="deleted"}', values: 0x4 2x25}
    alert_rule_test:
      - {eval_time: 14m, alertname: SpoolshipAgentNotScraped}
      - eval_time: 15m
        alertname: SpoolshipAgentNotScraped
        exp_alerts:
          - exp_labels: {severity: warning, pipeline: logs}
            exp_annotations:
              summary: The other alerts are blind to some spools.
              description: Prometheus has no metrics from 1 ready agent(s) or draining node(s) of pipeline logs.
              runbook_url: docs/alerts.md#spoolshipagentnotscraped
    promql_expr_test:
      - expr: count by (pipeline) (ALERTS{alertstate="firing", alertname="SpoolshipAgentNotScraped"})
        eval_time: 20m
        exp_samples:
          - {labels: '{pipeline="logs"}', value: 1}
          - {labels: '{pipeline="none"}', value: 1}
          - {labels: '{pipeline="left"}', value: 1}
          - {labels: '{pipeline="deleted"}', value: 1}

  - name: only a standby, then nothing, but not a handover
    interval: 1m
    input_series:
      - {series: 'spoolship_operator_leader{pod="one"}', values: 1x4 0x20 stale}
      - {series: 'spoolship_operator_leader{pod="two"}', values: 0x5 1x8 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: SpoolshipOperatorDown}
      - eval_time: 20m
        alertname: SpoolshipOperatorDown
        exp_alerts: &no-leader
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No operator leads.
              description: Agents keep shipping, but status, changes, drains and the alerts on missing agents have stopped.
              runbook_url: docs/alerts.md#spoolshipoperatordown
      - {eval_time: 30m, alertname: SpoolshipOperatorDown, exp_alerts: *no-leader}
