# A persistent queue that is never synced, which is the default.
extensions:
  file_storage: {directory: "${DATA}", fsync: false}
