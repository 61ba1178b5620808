# The paper with 3×3 pooling alone.
model:
  pools: [3]
