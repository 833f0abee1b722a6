import struct

import numpy as np
import pytest
from catalogs import assert_same_samples, catalog_of, pixels
from samples import write_folder
from torchvision import datasets, transforms

from thawtune import InputError


@pytest.mark.parametrize("transform", [None, np.asarray, transforms.ToTensor(), transforms.PILToTensor()])
def test_a_dataset_gives_the_same_classes_split_and_ids_as_the_folder(tmp_path, transform):
    write_folder(tmp_path, 10)
    assert_same_samples(catalog_of(dataset=datasets.ImageFolder(tmp_path, transform)), catalog_of(tmp_path))


def test_normalised_tensors_are_refused(images):
    normalise = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.2)])
    with pytest.raises(InputError, match="Leave out Normalize"):
        catalog_of(dataset=datasets.ImageFolder(images / "train", normalise))


def test_torchvisions_data_sets_are_read_by_name(tmp_path):
    raw = tmp_path / "FashionMNIST/raw"
    with pytest.raises(InputError, match=r"Set data\.download"):
        catalog_of(tmp_path, dataset="FashionMNIST")
    raw.mkdir(parents=True)
    for part, count in (("train", 50), ("t10k", 10)):
        labels = np.arange(count, dtype=np.uint8) % 10
        grey = np.repeat(labels * 20 + (part == "train") * (1 + np.arange(count) // 10), 28 * 28).astype(
            np.uint8
        )
        (raw / f"{part}-images-idx3-ubyte").write_bytes(
            struct.pack(">4I", 2051, count, 28, 28) + grey.tobytes()
        )
        (raw / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, count) + labels.tobytes())
    catalog = catalog_of(tmp_path, dataset="fashion-mnist")
    assert catalog.classes == datasets.FashionMNIST.classes
    assert {name: len(split) for name, split in catalog.splits.items()} == {
        "train": 40,
        "val": 10,
        "test": 10,
    }
    assert pixels(catalog, "test")[:, 0, 0, 0].tolist() == list(range(0, 200, 20))
