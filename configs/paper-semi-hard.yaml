# The paper with semi-hard triplets alone.
mining:
  kind: semi-hard
