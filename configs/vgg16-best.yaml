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
  backbone_rate: 3.0e-5
  head_rate: 1.0e-3
  decay: 0.1
mining:
  classes: 64
  photos: 8
validation:
  classes: 20
  photos: 16
  every: 50
whitening:
  dim: 0
