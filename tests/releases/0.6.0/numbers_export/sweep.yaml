data:
  path: /tmp/release/numbers.csv
  task: regression
  augment: none
  fit: square
  val_limit: 7200
model: small:network
space:
  image_size: 16
  probe: kernel
  unfreeze_from_epoch: 0
  unfreeze_layers_initial: 1
  unfreeze_layers_max: -1
  unfreeze_epoch_step: 1
  unfreeze_layer_step: 1
  unfreeze_layers_must_include: ''
  always_trainable: null
  frozen_bn: keep
  head_epoch: null
  head_mode: stack
  head_init: identity
  batch_size: 32
  batch_multiplier_epoch: null
  batch_multiplier: 1
  optimizer: adamw
  lr: 0.001
  momentum: 0.9
  weight_decay: 0.01
  layer_lr_decay: 1.0
  unfreeze_unit: block
  label_smoothing: 0.0
  class_weights: none
  sampling: natural
  lr_schedule: cosine
  warmup_epochs: 0.0
epochs: 1
search:
  algorithm: grid
  pruner: none
  metric: val_r2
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
modules: /tmp/release
