# thawtune run examples/own_code/sweep.yaml --set data.path=/path/to/photos --out runs/own
data: {path: photos, image_size: 64}
model: factories:model
algorithms: factories:algorithms
transform: factories:transform
epochs: 6
space:
  lr: {min: 3e-4, max: 3e-3, log: true}
  unfreeze_layer_step: [2, 4]
  custom:
    backbone: resnet18.a1_in1k
    pretrained: true
    focal_gamma: [0.0, 2.0]
    mixup_alpha: {min: 0.1, max: 0.4}
search: {trials: 8, metric: kappa}
