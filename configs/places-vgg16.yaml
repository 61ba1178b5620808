# Place recognition from positions with the paper's network and triplets. Only conv5 and the head learn.
image:
  sizes: [224]
init:
  photos: 150
train:
  labels: positions
  steps: 160
  frozen: 4
  augment: false
  warmup: 10
  backbone_rate: 1.0e-4
  head_rate: 1.0e-2
mining:
  classes: 64
validation:
  classes: 30
  every: 1000
