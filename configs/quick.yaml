# The paper's model, fine-tuned in minutes on a CPU: only conv5 and the head learn, from cached pool4 maps.
train:
  steps: 150
  frozen: 4
  augment: false
  warmup: 10
  backbone_rate: 3.0e-5
  head_rate: 1.0e-3
  decay: 0.3
mining:
  classes: 64
  photos: 8
validation:
  classes: 20
  photos: 16
  every: 30
whitening:
  dim: 0
