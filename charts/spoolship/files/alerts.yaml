# The alerts, under their keys in monitoring.alerts. ${NAME} is that alert's value NAME.
# They use no label of the scrape but `node`, and leave out `pod`, which changes with every rollout.
# During one, a node's series move to a second agent and back, and the agent that waits has none.

oldestEventTooOld:
  # The age is NaN, and so unequal to itself, when the spool cannot be read.
  expr: |
    max by (pipeline, output) (
      spoolship_queue_oldest_event_age_seconds > ${seconds}
      or spoolship_queue_oldest_event_age_seconds != spoolship_queue_oldest_event_age_seconds
    )
  summary: Logs are arriving late.
  description: >-
    Pipeline {{ $labels.pipeline }} has held an event for output {{ $labels.output }} for
    {{ $value | humanizeDuration }}.

spoolFull:
  # A spool that drops never blocks, and one on a failing disk blocks far below its capacity.
  expr: |
    max by (pipeline, node) (
      spoolship_queue_disk_bytes / spoolship_queue_capacity_bytes >= ${ratio}
      or rate(spoolship_queue_blocked_seconds_total[5m]) > 0.1
    )
  summary: A spool has no room for new logs.
  description: >-
    The spool of pipeline {{ $labels.pipeline }} on {{ $labels.node }} is full, or its disk is.

spoolFillingUp:
  # The room left shrinks when the spool grows, and when others fill its disk. It is recorded by
  # node, so that a new pod's first samples are not taken for a trend.
  # A healthy spool also grows, until a segment is deleted, but its events are young.
  records:
    - record: spoolship:queue_free_bytes:min
      expr: |
        min by (pipeline, node) (spoolship_queue_capacity_bytes - spoolship_queue_disk_bytes)
  expr: |
    predict_linear(spoolship:queue_free_bytes:min[30m], ${withinSeconds}) < 0
    and max by (pipeline, node) (spoolship_queue_oldest_event_age_seconds) > ${backlogSeconds}
  summary: A spool is predicted to fill.
  description: >-
    At its present rate, the spool of pipeline {{ $labels.pipeline }} on {{ $labels.node }} is full
    within {{ ${withinSeconds} | humanizeDuration }}.

inputFailing:
  expr: |
    count by (pipeline, input) (max by (pipeline, input, node) (spoolship_input_failing) > 0)
  summary: An input cannot read.
  description: >-
    Input {{ $labels.input }} of pipeline {{ $labels.pipeline }} is failing on {{ $value }} node(s).

outputFailing:
  # A pod's successor may deliver the backlog before its first scrape, which no rate shows. So the
  # retries of a pod that has gone count only until its node's queue is empty.
  expr: |
    count by (pipeline, output) (
      sum by (pipeline, output, node) (
        rate(spoolship_output_retries_total[5m]) and spoolship_output_retries_total
        or rate(spoolship_output_retries_total[5m])
          unless on (pipeline, output, node) spoolship_queue_depth_events == 0
      ) > 0
      unless sum by (pipeline, output, node) (rate(spoolship_output_delivered_events_total[5m])) > 0
    )
  summary: An output retries and delivers nothing.
  description: >-
    Output {{ $labels.output }} of pipeline {{ $labels.pipeline }} is failing on {{ $value }} node(s).

deadLetters:
  expr: |
    sum by (pipeline, output) (max by (pipeline, output, node) (spoolship_dead_letter_events)) > ${events}
  summary: Rejected events wait for a replay.
  description: >-
    Pipeline {{ $labels.pipeline }} holds {{ $value }} dead letter(s) of output {{ $labels.output }}.

dataLost:
  # The counters are totals over a spool's life. `increase` misses what a new pod reports in its
  # first scrape, such as logs rotated away while no agent ran. So the totals are recorded by node,
  # and compared with the last ones known. Leaving out the zeros keeps a day's range cheap.
  # Until the records are 15 minutes old, `increase` stands in, and old losses raise no alarm.
  records:
    - record: spoolship:losses:nonzero
      expr: |
        max by (pipeline, node, reason) (spoolship_lost_events_total + spoolship_lost_bytes_total) > 0
        or label_replace(max by (pipeline, node) (spoolship_input_gaps_total) > 0, "reason", "gap", "", "")
    - record: spoolship:losses:recording
      expr: vector(1)
  expr: |
    (
      last_over_time(spoolship:losses:nonzero{reason!~"${ignoredReasons}"}[15m])
      unless last_over_time(spoolship:losses:nonzero[15m]) == last_over_time(spoolship:losses:nonzero[1d] offset 15m)
    ) and on () spoolship:losses:recording offset 15m
    or (
      increase(spoolship:losses:nonzero{reason!~"${ignoredReasons}"}[15m]) > 0
      or spoolship:losses:nonzero{reason!~"${ignoredReasons}"} and on (pipeline, node, reason) (
        min_over_time(spoolship_lost_events_total[15m]) + min_over_time(spoolship_lost_bytes_total[15m]) == 0
        or label_replace(min_over_time(spoolship_input_gaps_total[15m]) == 0, "reason", "gap", "", "")
      )
    ) unless on () spoolship:losses:recording offset 15m
  summary: Logs were lost.
  description: >-
    Pipeline {{ $labels.pipeline }} lost logs on {{ $labels.node }}: {{ $labels.reason }}.

backlogAbandoned:
  # A new leader may count one before its first scrape.
  expr: |
    max by (pipeline, reason) (
      increase(spoolship_operator_abandoned_spools_total[15m]) > 0
      or last_over_time(spoolship_operator_abandoned_spools_total[15m]) > 0
        unless last_over_time(spoolship_operator_abandoned_spools_total[1d] offset 15m)
    )
  summary: A spool was given up before it was drained.
  description: >-
    Pipeline {{ $labels.pipeline }} gave up a node's backlog: {{ $labels.reason }}.

inputFallingBehind:
  expr: |
    max by (pipeline, node, input) (
      spoolship_input_lag_bytes > ${bytes} or spoolship_input_lag_records > ${records}
    )
  summary: An input does not keep up.
  description: >-
    Input {{ $labels.input }} of pipeline {{ $labels.pipeline }} is falling behind on {{ $labels.node }}.

agentDown:
  # The operator's counts include agents that never started, of which Prometheus knows nothing.
  expr: |
    max by (pipeline) (spoolship_operator_agents{state="desired"})
      - max by (pipeline) (spoolship_operator_agents{state="ready"}) > 0
    or max by (pipeline) (spoolship_operator_agents{state="unreachable"}) > 0
  summary: A node has no working agent.
  description: >-
    {{ $value }} agent(s) of pipeline {{ $labels.pipeline }} are not ready, or do not answer.

agentNotScraped:
  # Drain pods are scraped as agents are. No other alert sees one that never starts.
  expr: |
    sum by (pipeline) (
      max by (pipeline, state) (spoolship_operator_agents{state="ready"} or spoolship_operator_spools_draining)
      or -group by (pipeline, node) (spoolship_queue_info{node!=""})
    ) > 0
  summary: The other alerts are blind to some spools.
  description: >-
    Prometheus has no metrics from {{ $value }} ready agent(s) or draining node(s) of pipeline {{ $labels.pipeline }}.

operatorDown:
  expr: |
    absent(spoolship_operator_leader == 1)
  summary: No operator leads.
  description: >-
    Agents keep shipping, but status, changes, drains and the alerts on missing agents have stopped.
