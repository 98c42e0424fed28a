env:
  STORAGE: memory
  POSITIONS_SYNC: "off"
