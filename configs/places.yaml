# Place recognition from positions: DINOv2-B, and NetVLAD on the patches that it learns to trust. 8,192 values a photo.
model:
  backbone: vit_base_patch14_reg4_dinov2.lvd142m
  head: salient
  pools: [1]
  clusters: 64
  local_dim: 128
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
  steps: 130
  batch: 8
  size: 224
  frozen: 9
  augment: false
  warmup: 10
  backbone_rate: 2.0e-5
  head_rate: 5.0e-4
loss:
  name: multi-similarity
  options: {alpha: 2, beta: 50, base: 0.3}
mining:
  name: MultiSimilarityMiner
  classes: 64
validation:
  classes: 30
  every: 1000
