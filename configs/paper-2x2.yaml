# The paper with 2×2 pooling alone.
model:
  pools: [2]
