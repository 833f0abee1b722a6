"""RandAugment as torchvision has it: two of 14 operations for each image, by default at magnitude 9 of 30."""

import functools
import math
from collections.abc import Callable

import torch
from torch.nn import functional

from thawtune.trainables.backend.transfers import to_device

_ROUNDS = 2
_MAGNITUDE = 9  # at a strength of 1
_MAX_MAGNITUDE = 30
# At the maximum magnitude:
_SHEAR = 0.3
_SHIFT = 150 / 331  # of the side
_TURN = math.radians(30)
_LOST_BITS = 4
_CHANGE = 0.9  # of brightness, saturation, contrast or sharpness
GEOMETRIC = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
SIGNED = ("Brightness", "Color", "Contrast", "Sharpness")
OPERATIONS = (*GEOMETRIC, *SIGNED, "Identity", "Posterize", "Solarize", "AutoContrast", "Equalize")

Choice = tuple[str, int]  # an operation, and its sign


def rand_augment(images: torch.Tensor, strength: float = 1.0) -> torch.Tensor:
    """Distort a uint8 batch (sample, row, column, RGB), drawing from torch's global generator."""
    from torchvision.transforms import v2

    magnitude = round(_MAGNITUDE * strength)
    if images.device.type == "cpu":  # where one image at a time stays in the processor's cache
        distort = v2.RandAugment(magnitude=magnitude, interpolation=v2.InterpolationMode.BILINEAR)
        return torch.stack([distort(image.permute(2, 0, 1)).permute(1, 2, 0) for image in images])
    images = images.permute(0, 3, 1, 2)
    for _ in range(_ROUNDS):
        operations = torch.randint(len(OPERATIONS), (len(images),)).tolist()
        signs = (2 * torch.randint(2, (len(images),)) - 1).tolist()
        choices = [(OPERATIONS[op], sign) for op, sign in zip(operations, signs, strict=True)]
        images = distorted(images, choices, magnitude)
    return images.permute(0, 2, 3, 1)


def distorted(images: torch.Tensor, choices: list[Choice], magnitude: int = _MAGNITUDE) -> torch.Tensor:
    """Apply each image's operation to a batch (sample, RGB, row, column), with one call for each kind."""
    share = magnitude / _MAX_MAGNITUDE
    kinds: dict[Choice, list[int]] = {}
    for place, (name, sign) in enumerate(choices):
        kind = ("geometric", 0) if name in GEOMETRIC else (name, sign if name in SIGNED else 0)
        kinds.setdefault(kind, []).append(place)
    order = to_device(torch.tensor([place for own in kinds.values() for place in own]), str(images.device))
    parts = images.index_select(0, order).split([len(places) for places in kinds.values()])
    results = []
    for ((name, sign), places), part in zip(kinds.items(), parts, strict=True):
        if name == "geometric":
            results.append(_warped(part, [choices[place] for place in places], share))
        else:
            results.append(_recolouring(name, sign, share)(part))
    return torch.cat(results).index_select(0, order.argsort())


def _recolouring(name: str, sign: int, share: float) -> Callable[[torch.Tensor], torch.Tensor]:
    from torchvision.transforms.v2 import functional as transforms

    factor = 1 + sign * share * _CHANGE
    by_name: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "Brightness": lambda images: transforms.adjust_brightness(images, factor),
        "Color": lambda images: transforms.adjust_saturation(images, factor),
        "Contrast": lambda images: transforms.adjust_contrast(images, factor),
        "Sharpness": functools.partial(_sharpened, factor=factor),
        "Identity": lambda images: images,
        "Posterize": lambda images: transforms.posterize(images, 8 - round(share * _LOST_BITS)),
        "Solarize": lambda images: transforms.solarize(images, (1 - share) * 255),
        "AutoContrast": _stretched,
        "Equalize": transforms.equalize,
    }
    return by_name[name]


def _sharpened(images: torch.Tensor, factor: float) -> torch.Tensor:
    """torchvision's own copies its kernel to the GPU, and waits for that."""
    pixels = images.float()
    inner = pixels[:, :, 1:-1, 1:-1]
    blurred = ((9 * functional.avg_pool2d(pixels, 3, stride=1) + 4 * inner) / 13).round()
    inner.add_(blurred - inner, alpha=1 - factor)
    return pixels.clamp_(0, 255).byte()


def _stretched(images: torch.Tensor) -> torch.Tensor:
    """torchvision's `autocontrast` assigns by a mask, which waits for the GPU."""
    pixels = images.float()
    darkest = pixels.amin((2, 3), keepdim=True)
    span = pixels.amax((2, 3), keepdim=True) - darkest
    return torch.where(span > 0, (pixels - darkest) * (255 / span.clamp(min=1)), pixels).byte()


def _source_map(choice: Choice, side: int, share: float) -> list[list[float]]:
    """Return the affine map from a place in the result to one in the picture. Both go from -1 to 1."""
    name, sign = choice
    shear = sign * share * _SHEAR
    shift = -2 * sign * int(share * _SHIFT * side) / side
    cos = math.cos(share * _TURN)
    sin = sign * math.sin(share * _TURN)
    maps: dict[str, list[list[float]]] = {
        "ShearX": [[1, shear, shear], [0, 1, 0]],  # about the top left corner
        "ShearY": [[1, 0, 0], [shear, 1, shear]],
        "TranslateX": [[1, 0, shift], [0, 1, 0]],
        "TranslateY": [[1, 0, 0], [0, 1, shift]],
        "Rotate": [[cos, -sin, 0], [sin, cos, 0]],
    }
    return maps[name]


def _warped(images: torch.Tensor, choices: list[Choice], share: float) -> torch.Tensor:
    side = images.shape[-1]
    maps = torch.tensor([_source_map(choice, side, share) for choice in choices], dtype=torch.float32)
    grid = functional.affine_grid(
        to_device(maps, str(images.device)), list(images.shape), align_corners=False
    )
    return functional.grid_sample(images.float(), grid, align_corners=False).round().byte()
