# The paper's training for plain NetVLAD, without pooling.
model:
  pools: [1]
