# Place recognition from positions: DINOv2-B and NetVLAD, without the class token, which follows weather and camera.
model:
  backbone: vit_base_patch14_reg4_dinov2.lvd142m
  head: adaptive
  pools: [1]
  clusters: 64
  local_dim: 128
  head_options: {token_share: 0}
image:
  sizes: [336]
  resize: aspect
init:
  photos: 150
  alpha: 20
whitening:
  dim: 0
train:
  labels: positions
  steps: 150
  size: 224
  frozen: 9
  augment: false
  warmup: 10
  backbone_rate: 3.0e-5
  head_rate: 1.0e-3
loss:
  name: multi-similarity
  options: {alpha: 1, beta: 50, base: 0}
mining:
  classes: 64
validation:
  classes: 40
  every: 1000
