# The paper's network, shown photos in their own shape at two sizes, and fine-tuned as in `quick` for longer.
image:
  sizes: [320, 512]
  resize: aspect
train:
  steps: 400
  size: 336
  frozen: 4
  augment: false
  warmup: 10
  backbone_rate: 5.0e-5
  head_rate: 1.7e-3
  decay: 0.2
  blend: 0.8
mining:
  classes: 64
  photos: 6
  close_ups: 24
validation:
  classes: 20
  photos: 16
  every: 200
whitening:
  dim: 0
