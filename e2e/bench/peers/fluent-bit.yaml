# Follows one of fluent-bit-*.yaml. The benchmark fills in LOGS, DATA, BROKER, TOPIC and INOTIFY.
service:
  flush: 1
  log_level: warn
  scheduler.base: 1
  scheduler.cap: 2
  storage.path: ${DATA}/chunks
  storage.sync: full
  storage.backlog.mem_limit: 50M

pipeline:
  inputs:
    - name: tail
      # Rotated files too, for what was missed while it was down. It cannot read gzip.
      path: ${LOGS}/*/*/*.log*
      exclude_path: "*.gz,*.tmp"
      read_from_head: true
      refresh_interval: 5
      multiline.parser: cri
      path_key: path
      inotify_watcher: ${INOTIFY}
      # As its performance tips advise.
      buffer_chunk_size: 128k
      buffer_max_size: 128k
      # The other shippers' runs must find the logs cached too.
      file_cache_advise: false
      mem_buf_limit: 50M
      storage.type: ${STORAGE}
      db: ${DATA}/positions.db
      db.locking: true
      db.sync: ${POSITIONS_SYNC}
  outputs:
    - name: kafka
      match: "*"
      brokers: ${BROKER}
      topics: ${TOPIC}
      message_key_field: path
      timestamp_format: iso8601_ns
      retry_limit: no_limits
      queue_full_retries: 0
      rdkafka.acks: all
      rdkafka.enable.idempotence: true
      rdkafka.compression.type: lz4
      rdkafka.message.timeout.ms: 0
      rdkafka.reconnect.backoff.max.ms: 1000
      # A full queue costs a second's sleep.
      rdkafka.queue.buffering.max.messages: 500000
