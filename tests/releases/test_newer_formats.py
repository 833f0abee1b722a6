"""A file from a later release is refused by name, whatever its format."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import thawtune
from thawtune.search.store.fingerprint_list import add_fingerprints, has_fingerprints
from thawtune.search.store.image_list import ImageList
from thawtune.search.store.run_folder import RunFolder
from thawtune.trainables.data.sources.datasets import stored_listing
from thawtune.trainables.data.sources.lister import list_data
from thawtune.trainables.io.formats import VERSIONS
from thawtune.trainables.io.storage import Folder

FILES_AND_READERS = {
    "record": ("finished/trials/*.json", lambda: RunFolder("finished").trials()),
    "tensors": ("finished/checkpoints/*.weights.*", lambda: thawtune.load("finished").best_model()),
    "scores": ("finished/checkpoints/*.val.*", lambda: thawtune.load("finished").verdict()),
    "dataset": ("from_dataset/inputs/dataset.json", lambda: stored_listing(Folder("from_dataset"))),
    "export": ("export/model.json", lambda: thawtune.load_model("export")),
    "validation list": (
        "../0.4.0/run/inputs/validation.json",
        lambda: thawtune.load("../0.4.0/run").errors(),
    ),
    "image list": ("finished/inputs/images.json", lambda: ImageList.read(Folder("finished"))),
    "fingerprints": ("finished/inputs/fingerprints.*", lambda: has_fingerprints(Folder("finished"))),
    "pack": ("pack/thawtune-pack.json", lambda: list_data(thawtune.Data(path="pack"))),
}


# The other two only save time: a release passes over those that it cannot read.
@pytest.mark.parametrize("kind", sorted(VERSIONS.keys() - {"node cache", "shard index"}))
def test_a_newer_file_asks_for_an_upgrade(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("0.1.2"), tmp_path / "release"))
    shutil.copytree(Path(__file__).with_name("0.4.0"), tmp_path / "0.4.0")
    ImageList([]).store(Folder("finished"))
    add_fingerprints(Folder("finished"), {"digest": 1})
    pattern, read = FILES_AND_READERS[kind]
    for path in Path().glob(pattern):
        if path.suffix == ".json":
            path.write_text(json.dumps(json.loads(path.read_text()) | {"format": VERSIONS[kind] + 1}))
        else:
            with safe_open(path, "numpy") as file:
                metadata = file.metadata() | {"format": str(VERSIONS[kind] + 1)}
            save_file(load_file(path), path, metadata)
    with pytest.raises(thawtune.InputError, match="was written by a newer thawtune"):
        read()
