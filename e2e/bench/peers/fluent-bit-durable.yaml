env:
  STORAGE: filesystem
  POSITIONS_SYNC: full
