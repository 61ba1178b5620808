# DINOv2-S: its class token, joined to NetVLAD on the patches that it attends to. 1,920 values a photo.
model:
  backbone: vit_small_patch14_dinov2.lvd142m
  head: attended
  pools: [1]
  clusters: 32
  local_dim: 48
image:
  sizes: [448]
  resize: aspect
init:
  photos: 200
  upright: true
whitening:
  dim: 0
train:
  steps: 40
  size: 336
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
