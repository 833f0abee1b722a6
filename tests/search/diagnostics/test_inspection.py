import base64
import html
import io
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from catalogs import catalog_of, pixels
from PIL import Image
from samples import write_folder

import thawtune
from thawtune import InputError, cli

HOSTILE = "<script>alert(1)&"


@pytest.fixture
def photos(tmp_path):
    root = tmp_path / "photos"
    write_folder(root / "train", (10, 12, 14), classes=("blue", HOSTILE, "red"))
    write_folder(root / "test", 2, seed=1, classes=("blue", HOSTILE, "red"))
    shutil.copy(root / "test/red/000.png", root / "train/red/leak.png")
    shutil.copy(root / "train/red/001.png", root / "train/red/twin.png")
    (root / "train/blue/cut.png").write_bytes((root / "train/blue/000.png").read_bytes()[:200])
    (root / "train/blue/notes.doc").write_text("")
    return root


def test_it_accounts_for_every_file_and_has_a_sweeps_split(photos):
    values = thawtune.inspect(photos, overrides=["data.exclude=[train/blue/003.png]"])
    catalog = catalog_of(photos, exclude=["train/blue/003.png"])
    assert (values["task"], values["classes"]) == ("multiclass", [HOSTILE, "blue", "red"])
    assert values["class_counts"] == {
        name: catalog.counts(name).tolist() for name in ("train", "val", "test")
    }
    assert values["val_is_held_out"] and values["groups"] == {"count": 1, "images": 2, "largest": 2}
    left_out = {
        name.removeprefix(f"{photos}/train/"): why for why, own in values["left_out"].items() for name in own
    }
    assert left_out.pop("blue/cut.png").startswith("unreadable")
    assert left_out == {
        "blue/notes.doc": "without an image extension",
        "blue/003.png": "in data.exclude",
        "red/leak.png": "with a copy or relative in another split",
    }
    assert sum(values["images"].values()) + 4 == sum(path.is_file() for path in photos.rglob("*"))


@pytest.mark.thorough
def test_the_command_needs_neither_ray_nor_a_model(photos, tmp_path):
    code = (
        "import sys; from thawtune import cli; status = cli.main(sys.argv[1:]); "
        "sys.exit(status or sorted({'ray', 'timm', 'transformers', 'composer'} & set(sys.modules)) or 0)"
    )
    command = [sys.executable, "-c", code, "inspect", str(photos), "--html"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"\n  red +12 +3 +2\n", done.stdout) and "1 with a copy or relative" in done.stdout
    assert (tmp_path / "samples.html").exists()


@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_the_page_shows_the_pixels_that_a_trial_gets_and_names_as_text(photos, tmp_path, fit, capsys):
    settings = ["--set", f"data.fit={fit}", "--set", "data.image_size=32"]
    assert cli.main(["inspect", str(photos), "--json", "--html", str(tmp_path / "a.html"), *settings]) == 0
    assert json.loads(capsys.readouterr().out)["fit"] == fit
    page = (tmp_path / "a.html").read_text()
    assert HOSTILE not in page and html.escape(HOSTILE) in page
    shown = re.findall(r'base64,([^"]+)"[^>]*>\s*<figcaption><b>test', page)
    pictures = np.stack([Image.open(io.BytesIO(base64.b64decode(text))) for text in shown])
    assert np.abs(pictures - pixels(catalog_of(photos, fit=fit, image_size=32), "test")).mean() < 8  # JPEG


def test_the_page_replaces_only_an_earlier_one(photos, tmp_path):
    for _ in range(2):
        assert thawtune.inspect(photos, tmp_path / "a.html")["page"] == str(tmp_path / "a.html")
    (tmp_path / "labels.csv").write_text("mine")
    with pytest.raises(InputError, match="exists and is not a page of samples"):
        thawtune.inspect(photos, tmp_path / "labels.csv")
    assert (tmp_path / "labels.csv").read_text() == "mine"
