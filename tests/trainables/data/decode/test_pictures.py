import io

import numpy as np
import pytest
from PIL import Image
from samples import picture
from torchvision import transforms

from thawtune.trainables.data.decode.image import PAD_COLOUR, UnreadableError, View, decoded, resize_to_view


def decode(content, side):
    with decoded(content, side) as image:
        return image


def saved(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


ORANGE = Image.new("RGB", (8, 8), (204, 102, 51))
DEEP = Image.fromarray(np.full((8, 8), 100 * 257, np.uint16))
KINDS = {
    "grey": (saved(Image.new("L", (8, 8), 100)), (100, 100, 100)),
    "palette": (saved(ORANGE.convert("P")), (204, 102, 51)),
    "opaque": (saved(ORANGE.convert("RGBA")), (204, 102, 51)),
    "transparent": (saved(Image.new("RGBA", (8, 8), (9, 9, 9, 0))), (255, 255, 255)),
    "cmyk": (saved(ORANGE.convert("CMYK"), "JPEG", quality=100), (204, 102, 51)),
    "16-bit png": (saved(DEEP), (100, 100, 100)),
    "16-bit tiff": (saved(DEEP, "TIFF"), (100, 100, 100)),
    "webp": (saved(ORANGE, "WEBP", lossless=True), (204, 102, 51)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_image_comes_out_as_rgb_of_the_right_brightness(kind):
    content, colour = KINDS[kind]
    assert decode(content, 8).getpixel((4, 4)) == pytest.approx(colour, abs=2)


def test_exif_rotation_is_undone():
    upright, exif = picture(0, np.random.default_rng(0)), Image.Exif()
    exif[0x0112] = 6
    assert np.array_equal(decode(saved(upright.rotate(90, expand=True), exif=exif), 8), upright)


@pytest.mark.parametrize("side", [17_400, 30_000])
def test_a_huge_image_is_refused_by_its_header(side):
    with pytest.raises(UnreadableError, match="more than 300,000,000 pixels"):
        decode(f"P6 {side} {side} 255 ".encode(), 8)


@pytest.mark.parametrize("size", [(53, 37), (20, 91), (9, 9)])
def test_a_crop_is_torchvisions_resize_and_centre_crop(size):
    image = picture(0, np.random.default_rng(0), size)
    theirs = np.asarray(transforms.CenterCrop(16)(transforms.Resize(16)(image)))
    assert np.abs(resize_to_view(image, View(16, "crop"))[0].astype(int) - theirs).max() <= 1


def test_padding_keeps_the_whole_picture():
    square = resize_to_view(ORANGE.resize((40, 20)), View(16, "pad"))[0]
    assert [tuple(colour) for colour in square[:, 0]] == [PAD_COLOUR] * 4 + [(204, 102, 51)] * 8 + [
        PAD_COLOUR
    ] * 4
