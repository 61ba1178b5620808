# The paper's model, fine-tuned in minutes on a CPU: only conv5 and the head learn, from cached pool4 maps.
# Close-ups and the blend keep it from forgetting what the labels do not show.
train:
  steps: 200
  frozen: 4
  augment: false
  warmup: 10
  backbone_rate: 5.0e-5
  head_rate: 1.7e-3
  decay: 0.3
  blend: 0.7
mining:
  classes: 64
  photos: 6
  close_ups: 32
validation:
  classes: 20
  photos: 16
  every: 50
whitening:
  dim: 0
