# Prints each line of logs/*.log as an event, without a cluster:
#   spoolship run examples/local.yaml --data-dir spool
apiVersion: spoolship.dev/v1
kind: ShipperPipeline
metadata:
  name: local
spec:
  inputs:
    - name: app
      files:
        paths: ["logs/*.log"]
  outputs:
    - name: screen
      stdout: {}
