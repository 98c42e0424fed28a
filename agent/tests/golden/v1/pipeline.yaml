apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata: {name: golden}
spec:
  inputs:
    # The same absolute path wherever the agent runs, so that the stored positions apply.
    - name: pods
      containers: {root: /proc/self/cwd/pods, maxLineSize: 1Ki, multiline: {preset: Java, timeout: 1m}}
  spool: {minFreeSpace: 0}
  outputs:
    - {name: out, file: {path: out/events.ndjson}}
    - {name: copy, file: {path: copy/events.ndjson}}
