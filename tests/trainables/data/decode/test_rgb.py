"""The model sees what is in the file."""

import zipfile

import imagecodecs
import numpy as np
import psutil
import pytest
from catalogs import catalog_of, pixels
from odd_images import CASES, GREYS, PHOTO, pages, saved
from PIL import Image
from scenes import save, scene, write_strips

from thawtune import InputError
from thawtune.spaces.data_version import DecodeSpec
from thawtune.trainables.data.decode.image import UnreadableError, View, decode_to_view, decoded


def seen(content, **decoding):
    with decoded(content, 64, DecodeSpec(**decoding)) as image:
        return np.asarray(image).astype(int)


@pytest.mark.parametrize("name", CASES)
def test_an_odd_file_gives_the_picture_that_it_holds(name):
    content, expected = CASES[name]
    assert np.abs(seen(content) - expected).mean() < 1


def test_more_pages_than_channels_are_chosen_by_the_user():
    stack = pages(*GREYS)
    with pytest.raises(UnreadableError, match=r"it has 4 pages; choose .* with data\.pages"):
        seen(stack)
    assert np.array_equal(seen(stack, pages=(4,)), np.dstack([GREYS[3]] * 3))
    assert np.array_equal(seen(stack, pages=(2, 4, 1)), np.dstack([GREYS[1], GREYS[3], GREYS[0]]))
    with pytest.raises(UnreadableError, match="asks for page 5"):
        seen(stack, pages=(5,))


@pytest.mark.parametrize("kind", ["tiff", "gif"])
def test_a_data_set_of_stacks_or_animations_is_refused_with_the_setting(tmp_path, kind):
    for n in range(10):
        first, *others = (scene(10 * n + page, (16, 16)) for page in range(3))
        save(first, tmp_path / "ab"[n % 2] / f"{n}.{kind}", save_all=True, append_images=others)
    with pytest.raises(InputError, match=r"data\.pages"):
        catalog_of(tmp_path)
    catalog = catalog_of(tmp_path, pages=2)
    n = int(catalog.splits["val"].entry(0).location.rpartition("/")[2][0])
    assert np.abs(pixels(catalog, "val")[0] - scene(10 * n + 1, (16, 16))).mean() < 3


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, imagecodecs.tiff_encode])
def test_twelve_bits_of_colour_in_sixteen_fill_the_range(tmp_path, encode):
    for n in range(10):
        save(scene(n, (16, 16)), tmp_path / "plain" / "ab"[n % 2] / f"{n}.png")
        (tmp_path / "deep" / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        deep = np.rint(np.asarray(scene(n, (16, 16))) / 255 * 4095).astype(np.uint16)
        (tmp_path / "deep" / "ab"[n % 2] / f"{n}.tif").write_bytes(encode(deep))
    dataset = [(Image.open(path), path.parent.name) for path in sorted(tmp_path.glob("deep/*/*"))]
    for catalog in (catalog_of(tmp_path / "deep"), catalog_of(dataset=dataset)):
        assert np.array_equal(pixels(catalog, "train"), pixels(catalog_of(tmp_path / "plain"), "train"))


def test_a_deep_photo_is_turned_upright():
    (exif := Image.Exif())[274] = 6
    marked = saved(Image.new("RGB", (1, 1)), exif=exif)
    chunk = marked[marked.index(b"eXIf") - 4 : marked.index(b"IDAT") - 4]
    deep = imagecodecs.png_encode(np.rot90(PHOTO).astype(np.uint16, order="C") * 257)
    assert np.array_equal(seen(deep[:33] + chunk + deep[33:]), PHOTO)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # pytest drops our own filter
def test_a_photo_of_over_200_megapixels_is_read_in_a_fraction_of_its_memory():
    content = saved(Image.new("L", (16_400, 12_300), 90), "JPEG")
    before = psutil.Process().memory_info().rss
    with decoded(content, 224) as image:
        assert image.size == (2050, 1538) and psutil.Process().memory_info().rss - before < 100e6
    assert (decode_to_view(content, View(16, "crop"))[0] == 90).all()


@pytest.mark.parametrize(
    ("sizes", "fit"),
    [([(44, 33), (33, 49)], "crop"), ([(88, 22)], "stretch"), ([(88, 22), (33, 33), (22, 66)], "pad")],
)
def test_images_far_from_square_are_kept_whole(tmp_path, sizes, fit):
    for n in range(12):
        save(scene(n, sizes[n // 2 % len(sizes)]), tmp_path / "ab"[n % 2] / f"{n}.png")
    assert (catalog_of(tmp_path).fit, catalog_of(tmp_path, fit="crop").fit) == (fit, "crop")


@pytest.mark.parametrize("fit", ["auto", "pad", "stretch"])
def test_the_evidence_at_the_end_of_a_strip_reaches_the_model(tmp_path, fit):
    catalog = catalog_of(write_strips(tmp_path, 10), fit=fit, image_size=32)
    images = pixels(catalog, "val")
    has_red = (images[..., 0] - images[..., 1] > 200).any(axis=(1, 2))
    assert has_red.tolist() == [catalog.classes[label] == "flawed" for label in catalog.splits["val"].labels]


def test_a_zip_that_does_not_flag_its_utf8_names_keeps_them(tmp_path):
    class Unflagged(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(), self.flag_bits

    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        for n in range(10):
            archive.writestr(Unflagged(f"{('grün', '猫')[n % 2]}/é{n}.png"), saved(scene(n)))
    catalog = catalog_of(tmp_path / "images.zip")
    assert (catalog.classes, len(pixels(catalog, "train"))) == (["grün", "猫"], 8)
