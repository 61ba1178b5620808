# Place recognition from positions with the paper's network. conv4, conv5 and the head learn.
image:
  sizes: [224]
init:
  photos: 150
train:
  labels: positions
  steps: 120
  batch: 8
  frozen: 3
  augment: false
  warmup: 10
  backbone_rate: 1.0e-4
  head_rate: 1.0e-2
loss:
  name: NTXentLoss
  options: {temperature: 0.05}
mining:
  classes: 64
validation:
  classes: 30
  every: 1000
