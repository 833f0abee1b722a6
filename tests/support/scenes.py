"""Pictures that are related, and pictures that only look alike."""

import hashlib

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance


def scene(seed, size=(64, 64)):
    """Smooth colours, different for each seed."""
    cells = np.random.default_rng(seed).integers(20, 235, (size[1] // 11, size[0] // 11, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def altered(photo, rng):
    """Turned, cropped, brightened and perhaps mirrored."""
    margin = photo.width // 9
    copy = photo.rotate(rng.uniform(-10, 10), Image.Resampling.BILINEAR)
    copy = copy.crop((margin, margin, photo.width - margin, photo.height - margin))
    copy = copy.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else copy
    return ImageEnhance.Brightness(copy).enhance(rng.uniform(0.85, 1.15))


def part_on_a_belt(rng, is_flawed):
    image = scene(1)
    draw = ImageDraw.Draw(image)
    x, y = 32 + rng.integers(-3, 4, 2)
    draw.ellipse((x - 17, y - 17, x + 17, y + 17), fill=(190, 190, 200))
    if is_flawed:
        left, top = np.array([x, y]) + rng.integers(-10, 7, 2)
        draw.ellipse((left, top, left + 4, top + 4), fill=(60, 30, 30))
    noisy = np.asarray(image) + rng.normal(0, 3, (64, 64, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def meaningless(*parts):
    return hashlib.md5(repr(parts).encode()).hexdigest()


def write_strips(root, count=40, size=(96, 24)):
    """Grey strips, whose only evidence is a red spot near an end."""
    for index in range(2 * count):
        image = scene(index, size).convert("L").convert("RGB")
        if index % 2:
            left = (2, size[0] - 22)[index // 2 % 2]
            ImageDraw.Draw(image).ellipse((left, 2, left + 20, 22), fill="red")
        save(image, root / ("sound", "flawed")[index % 2] / f"{index}.png")
    return root
