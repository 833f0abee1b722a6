# thawtune run examples/sweep.yaml --set data.path=/path/to/photos --out runs/first
data:
  path: photos # class folders, or train/ val/ [test/] of class folders
  image_size: 128
  augment: flip
model: resnet18.a1_in1k
epochs: 9
space: # a value is fixed, a list is a choice, {min, max} is a range
  lr: {min: 1e-4, max: 1e-2, log: true}
  unfreeze_from_epoch: [0, 2]
  unfreeze_layer_step: {min: 1, max: 4}
  head_epoch: [null, 3, 6]
  batch_multiplier: [1, 4]
search:
  trials: 32
  time_budget: 30m
