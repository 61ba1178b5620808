# What `demo` runs: the paper's model on small photos, for a minute or two on a CPU.
image:
  sizes: [128]
init:
  photos: 200
train:
  steps: 100
  frozen: 4
  augment: false
  warmup: 10
  backbone_rate: 1.0e-4
  head_rate: 1.0e-3
mining:
  classes: 96
  photos: 5
validation:
  classes: 0
whitening:
  dim: 0
