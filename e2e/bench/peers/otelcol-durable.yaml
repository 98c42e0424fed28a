extensions:
  file_storage: {directory: "${DATA}", fsync: true}
