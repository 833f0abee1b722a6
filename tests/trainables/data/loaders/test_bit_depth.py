import numpy as np
import pytest
from catalogs import catalog_of, pixels
from PIL import Image
from samples import settings

import thawtune
from thawtune.cli import main

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def write_scans(root, scale, dtype):
    """The class `dim` has half the brightness of `bright`."""
    for name, share in (("bright", 1), ("dim", 0.5)):
        (root / name).mkdir(parents=True)
        for index in range(5):
            Image.fromarray(scale(np.roll(RAMP, index) * share).astype(dtype)).save(
                root / name / f"{index}.tif"
            )
    return root


@pytest.mark.parametrize(
    ("scale", "dtype", "levels"),
    [
        pytest.param(lambda x: x * 4095, np.uint16, (0, 4095), id="12 bits"),
        pytest.param(lambda x: x * 65535, np.uint16, (0, 65535), id="16 bits"),
        pytest.param(lambda x: 32000 + x * 1000, np.uint16, (32000, 33000), id="a narrow band"),
        pytest.param(lambda x: x * 3000 - 1000, np.int32, (-1000, 2000), id="signed"),
        pytest.param(lambda x: x, np.float32, (0, 1), id="floats"),
        pytest.param(lambda x: x / 128, np.float32, (0, 1 / 128), id="faint floats"),
    ],
)
def test_deep_images_share_one_scale_that_fills_the_range(tmp_path, scale, dtype, levels):
    catalog = catalog_of(write_scans(tmp_path, scale, dtype))
    assert catalog.decoding.levels == levels
    assert pixels(catalog, "val").max(axis=(1, 2, 3)).tolist() == pytest.approx([255, 128], abs=1)


def test_a_hot_pixel_does_not_darken_the_rest(tmp_path):
    write_scans(tmp_path, lambda x: np.tile(x * 4095, (4, 4)), np.uint16)
    for path in tmp_path.glob("*/*"):
        scan = np.array(Image.open(path))
        scan[0, 0] = 65535
        Image.fromarray(scan).save(path)
    assert catalog_of(tmp_path).decoding.levels == (0, 4095)


def test_a_dataset_and_shards_get_the_scale_of_the_folder(tmp_path):
    scans = write_scans(tmp_path / "scans", lambda x: x * 4095, np.uint16)
    dataset = [(np.array(Image.open(path)), path.parent.name) for path in sorted(scans.glob("*/*"))]
    assert main(["pack", str(scans), "--to", str(tmp_path / "pack")]) == 0
    for catalog in (catalog_of(dataset=dataset), catalog_of(tmp_path / "pack")):
        assert np.array_equal(pixels(catalog, "val"), pixels(catalog_of(scans), "val"))


def test_almost_black_images_get_a_warning(tmp_path):
    assert "almost black" in catalog_of(write_scans(tmp_path, lambda x: x * 15, np.uint8)).warnings[0]


@pytest.mark.usefixtures("inline")
def test_an_export_has_the_scale_whatever_one_image_holds(tmp_path):
    scans = write_scans(tmp_path / "scans", lambda x: x * 4095, np.uint16)
    thawtune.export(thawtune.run(settings(scans, epochs=1), tmp_path / "run", quiet=True), tmp_path / "model")
    model, grey = (
        thawtune.load_model(tmp_path / "model", trust_code=True),
        np.rint(RAMP * 0.5 * 255).astype(np.uint8),
    )
    for scan in (scans / "dim/0.tif", Image.open(scans / "dim/0.tif")):
        assert (model.preprocess(scan) - model.preprocess(Image.fromarray(grey))).abs().max() < 0.02
