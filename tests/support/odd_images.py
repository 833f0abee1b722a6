"""Image files that a plain `convert("RGB")` spoils, each with the picture that a model should see."""

import io
import struct

import imagecodecs
import numpy as np
from PIL import Image, ImageCms, ImageDraw
from scenes import scene

PHOTO = np.asarray(scene(0, (44, 33)))
GREYS = [scene(seed, (44, 33)).convert("L") for seed in range(4)]


def saved(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def pages(first, *others, kind="TIFF"):
    return saved(first, kind, save_all=True, append_images=list(others))


def with_band(mean, dtype=np.uint8, scale=1):
    band = np.random.default_rng(0).normal(mean, 4, PHOTO.shape[:2]).clip(0, 255)
    return (np.dstack([PHOTO, band]) * scale).round().astype(dtype)


def strokes(*colours, ground=(0, 0, 0, 0)):
    image = Image.new("RGBA", (44, 33), ground)
    for place, colour in enumerate(colours):
        ImageDraw.Draw(image).rectangle((4 + 14 * place, 5, 12 + 14 * place, 28), fill=colour)
    return image


def linear_profile():
    """sRGB's primaries without its curve."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    start = profile.index(b"para")
    profile[start : start + 16] = b"para" + struct.pack(">IHHi", 0, 0, 0, 2**16)
    return bytes(profile)


def in_linear_light():
    profile = linear_profile()
    image = ImageCms.profileToProfile(
        Image.fromarray(PHOTO), ImageCms.createProfile("sRGB"), io.BytesIO(profile)
    )
    return saved(image, icc_profile=profile)


def visible(image):
    return np.asarray(image.convert("RGB"))


DEEP = PHOTO.astype(np.uint16) * 257
CASES = {
    "dark fourth band.tif": (saved(Image.fromarray(with_band(8)), "TIFF"), PHOTO),
    "empty fourth band.tif": (saved(Image.fromarray(with_band(-99)), "TIFF"), PHOTO),
    "bright fourth band.png": (saved(Image.fromarray(with_band(170))), PHOTO),
    "associated fourth band.tif": (
        imagecodecs.tiff_encode(with_band(30), photometric="rgb", extrasample=1),
        PHOTO,
    ),
    "deep fourth band.png": (imagecodecs.png_encode(with_band(8, np.uint16, 257)), PHOTO),
    "deep planes.tif": (
        imagecodecs.tiff_encode(np.moveaxis(DEEP, 2, 0).copy(), photometric="rgb", planarconfig="separate"),
        PHOTO,
    ),
    "black strokes.png": (saved(strokes("black")), visible(strokes("black", ground="white"))),
    "white strokes.png": (saved(strokes("white")), visible(strokes("white", ground="black"))),
    "white on clear white.png": (
        saved(strokes("white", ground=(255, 255, 255, 0)).convert("LA")),
        visible(strokes("white", ground="black")),
    ),
    "white strokes.gif": (saved(strokes("white"), "GIF"), visible(strokes("white", ground="black"))),
    "white and black.png": (
        saved(strokes("white", "black")),
        visible(strokes("white", "black", ground="grey")),
    ),
    "three stains.tif": (pages(*GREYS[:3]), np.dstack(GREYS[:3])),
    "two stains.tif": (pages(*GREYS[:2]), np.dstack([*GREYS[:2], np.zeros((33, 44), np.uint8)])),
    "with a preview.tif": (pages(Image.fromarray(PHOTO), scene(1, (22, 16))), PHOTO),
    "linear profile.png": (in_linear_light(), PHOTO),
    "damaged profile.png": (saved(Image.fromarray(PHOTO), icc_profile=b"nonsense"), PHOTO),
}
