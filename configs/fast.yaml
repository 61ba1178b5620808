# The quickest: `balanced` on smaller photos.
model:
  backbone: vit_base_patch14_reg4_dinov2.lvd142m
  head: adaptive
  pools: [1]
  clusters: 32
  local_dim: 40
image:
  sizes: [168]
  resize: aspect
init:
  photos: 100
  alpha: 20
  upright: true
whitening:
  dim: 0
train:
  steps: 40
  frozen: 11
  augment: false
  warmup: 10
  backbone_rate: 1.0e-5
  head_rate: 1.0e-4
mining:
  classes: 64
  photos: 8
validation:
  classes: 20
  photos: 16
  every: 20
