env:
  STORAGE: filesystem
  POSITIONS_SYNC: normal
