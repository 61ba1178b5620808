# The paper with hard triplets alone.
mining:
  kind: hard
