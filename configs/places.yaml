# Place recognition from positions: DINOv2-B, and NetVLAD on the patches that it learns to trust. 8,192 values a photo.
# Only the head learns, so the backbone runs once for each photo.
model:
  backbone: vit_base_patch14_reg4_dinov2.lvd142m
  head: salient
  pools: [1]
  clusters: 128
  local_dim: 64
image:
  sizes: [448]
  resize: aspect
init:
  photos: 150
  alpha: 20
whitening:
  dim: 0
train:
  labels: positions
  steps: 130
  batch: 24
  size: 294
  frozen: 13
  augment: false
  warmup: 10
  head_rate: 5.0e-4
loss:
  name: NTXentLoss
  options: {temperature: 0.05}
mining:
  classes: 96
validation:
  classes: 30
  every: 1000
