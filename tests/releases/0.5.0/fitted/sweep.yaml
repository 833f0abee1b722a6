data:
  path: /tmp/release/labels.csv
  image_size: 16
  augment: none
  val_fraction: 0.3
  val_limit: 7200
  images: /tmp/release/images
model: /tmp/release/base
space:
  probe: true
  class_weights: none
epochs: 1
search:
  algorithm: grid
  pruner: none
  metric: val_accuracy
  mode: auto
resources:
  cpus: 1.0
  gpus: 0.0
  accelerator: null
  workers: 1
budgets:
  frozen_output: 12000000000
precision: fp32
seed: 0
