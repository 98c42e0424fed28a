# Follows one of otelcol-*.yaml. The benchmark fills in LOGS, DATA, BROKER and TOPIC.
receivers:
  file_log:
    # Rotated and gzipped files too, for what was missed while it was down.
    include: ["${LOGS}/*/*/*.log*"]
    exclude: ["${LOGS}/*/*/*.tmp"]
    compression: auto
    start_at: beginning
    skip_unmodified_files: true
    include_file_name: false
    include_file_path: true
    storage: file_storage
    retry_on_failure: {enabled: true, max_elapsed_time: 0}
    operators:
      - {type: container, format: containerd, add_metadata_from_filepath: false}
      # The raw encoding makes one record of each line, from its body alone.
      - {type: move, from: body, to: body.message}
      - {type: move, from: 'attributes["log.iostream"]', to: body.stream}
      - {type: move, from: 'attributes["log.file.path"]', to: body.path}

exporters:
  kafka:
    brokers: ["${BROKER}"]
    logs: {topic: "${TOPIC}", encoding: raw}
    producer: {required_acks: -1, compression: lz4}
    retry_on_failure: {initial_interval: 1s, max_interval: 2s, max_elapsed_time: 0}
    sending_queue:
      storage: file_storage
      queue_size: 100000
      block_on_overflow: true
      batch: {sizer: items, min_size: 2048, flush_timeout: 100ms}

service:
  extensions: [file_storage]
  telemetry:
    logs: {level: warn}
    metrics: {level: none}
  pipelines:
    logs: {receivers: [file_log], exporters: [kafka]}
