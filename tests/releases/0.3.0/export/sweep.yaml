data:
  path: /tmp/release/images
  image_size: 16
  augment: none
  val_limit: 7200
model: /tmp/release/source
space:
  probe: true
  class_weights: none
epochs: 1
search:
  algorithm: grid
  pruner: none
  metric: val_accuracy
  mode: auto
budgets:
  frozen_output: 12000000000
  checkpoints: 0
precision: fp32
seed: 0
