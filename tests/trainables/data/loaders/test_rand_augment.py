import pytest
import torch
from scenes import scene
from torchvision.transforms import v2

from thawtune.trainables.data.loaders.rand_augment import OPERATIONS, distorted

SIDE = 64


def torchvisions(image, name, sign):
    transform = v2.RandAugment()
    magnitudes, is_signed = transform._AUGMENTATION_SPACE[name]
    values = magnitudes(transform.num_magnitude_bins, SIDE, SIDE)
    magnitude = 0.0 if values is None else float(values[transform.magnitude]) * (sign if is_signed else 1)
    bilinear = v2.InterpolationMode.BILINEAR
    return transform._apply_image_or_video_transform(image, name, magnitude, bilinear, transform._fill)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_batch_gets_what_torchvision_does_to_each_image(sign):
    assert set(OPERATIONS) == set(v2.RandAugment._AUGMENTATION_SPACE)
    choices = [(name, sign * (-1) ** place) for place, name in enumerate(OPERATIONS * 2)]
    images = torch.stack([v2.functional.pil_to_tensor(scene(seed)) for seed in range(len(choices))])
    images += torch.randint(8, images.shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    for image, ours, choice in zip(images, distorted(images.clone(), choices), choices, strict=True):
        assert (ours.int() - torchvisions(image, *choice)).abs().max() <= 1, choice
