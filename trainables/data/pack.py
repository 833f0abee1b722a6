"""Writes a catalog as WebDataset shards or as FFCV's .beton files."""

import contextlib
import functools
import io
import json
import multiprocessing
import os
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from thawtune.spaces.augmentation import Augmentation
from thawtune.spaces.errors import InputError, StorageError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.decode.image import View, decoded, open_image, resize_to_view, shrink
from thawtune.trainables.data.loaders.beton import ASPECT_FIELD, file_reader
from thawtune.trainables.data.sources import shard_index
from thawtune.trainables.data.sources.beton_file import import_ffcv
from thawtune.trainables.data.sources.lister import MANIFEST
from thawtune.trainables.data.sources.listing import ProgressTicker
from thawtune.trainables.io.formats import VERSIONS
from thawtune.trainables.io.storage import Folder, is_remote
from thawtune.trainables.patches import patched
from thawtune.trainables.problems.named_values import Values, label_values, values_label

_SHARD_BYTES = 200 * 10**6
_MAX_ASPECT = 4  # times the shorter side: in a .beton file, the ends of a panorama beyond this are cut off


class _Samples:
    """The readable samples of one split. Indexing gives what a .beton file stores of each."""

    def __init__(self, catalog: Catalog, name: str, data: Data) -> None:
        split = catalog.splits[name]
        self.name = name
        self.has_classes = catalog.problem.task == "multiclass"
        self._split = split
        self.ids = np.arange(len(split))
        read = file_reader(catalog.reader)
        self.encoded: Callable[[int], bytes] = lambda sample: read(split.entry(sample))
        if catalog.reader == "shards":  # their images have not been looked at yet
            batches = np.split(self.ids, range(256, len(split), 256))
            self.ids = np.concatenate([part.ids for part in catalog.open(name, 1).read(batches)]).astype(int)
        self.view = View(data.image_size, catalog.shape, decoding=catalog.decoding)
        if name == "train":
            self.view = self.view.for_training(Augmentation.named("standard"))
        # For random crops it is stored as it is served, which spares FFCV a resize in every epoch.
        self._keeps_shape = self.view.fit == "squash" and data.augment != "standard"

    def __len__(self) -> int:
        return len(self.ids)

    def label(self, sample: int) -> int | Values:
        """Return the index of a class, or else the tags or numbers by name."""
        if self.has_classes:
            return int(self._split.labels[sample])
        return label_values(self._split.entry(sample).label)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int | Values, float]:
        sample = int(self.ids[index])
        label = self.label(sample)
        with decoded(self.encoded(sample), self.view.side, self.view.decoding) as image:
            if self._keeps_shape:
                pixels = np.asarray(shrink(_trimmed(image), self.view.side))
                return pixels, label, pixels.shape[1] / pixels.shape[0]
            pixels, aspect = resize_to_view(image, self.view)
        return pixels, label, aspect


def _trimmed(image: Image.Image) -> Image.Image:
    width, height = (min(length, _MAX_ASPECT * min(image.size)) for length in image.size)
    left = (image.width - width) // 2
    top = (image.height - height) // 2
    return image.crop((left, top, left + width, top + height))


def write_pack(catalog: Catalog, data: Data, to: Folder, ffcv: bool) -> None:
    if ffcv and is_remote(to.location):
        raise InputError("--to: FFCV maps its files into memory, so they must be on a disk.")
    files: dict[str, list[str]] = {split: [] for split in catalog.splits}
    with tempfile.TemporaryDirectory() as scratch:
        for split, names in files.items():
            for path in (_write_beton if ffcv else _write_shards)(_Samples(catalog, split, data), scratch):
                names.append(os.path.basename(path))
                to.upload(names[-1], path)
                if not ffcv:
                    rows = shard_index.scan_shard(path, Data(path=path))
                    index = {"format": VERSIONS["shard index"], "size": os.path.getsize(path), "rows": rows}
                    to.write(names[-1] + shard_index.INDEX_SUFFIX, json.dumps(index).encode())
                os.unlink(path)
    manifest = {"format": VERSIONS["pack"], "reader": "beton" if ffcv else "shards", "files": files}
    settings: dict[str, Any] = {"task": catalog.problem.task, "classes": catalog.classes}
    settings |= {"image_size": data.image_size, "fit": catalog.shape}
    settings |= catalog.decoding._asdict()
    to.write(MANIFEST, json.dumps({**manifest, **settings}, indent=1).encode())


def _write_shards(samples: _Samples, folder: str) -> Iterator[str]:
    """Write the original files, shuffled, each under its sample id."""
    waiting = np.random.default_rng(0).permutation(samples.ids).tolist()
    ticker = ProgressTicker(f"Packing the {samples.name} split", len(samples))
    shards = 0
    while waiting:
        path = os.path.join(folder, f"{samples.name}-{shards:05}.tar")
        with tarfile.open(path, "w") as tar:
            while waiting and tar.offset < _SHARD_BYTES:
                sample = waiting.pop()
                content = samples.encoded(sample)
                kind = str(open_image(content).format).lower()
                kind = "jpg" if kind in ("jpeg", "mpo") else kind
                label = samples.label(sample)
                label_text = str(label) if isinstance(label, int) else values_label(label)
                label_field = "cls" if samples.has_classes else "label"
                for field, value in ((kind, content), (label_field, label_text.encode())):
                    member = tarfile.TarInfo(f"{sample:09}.{field}")
                    member.size = len(value)
                    tar.addfile(member, io.BytesIO(value))
                ticker.at(len(samples) - len(waiting))
        shards += 1
        yield path


def _write_beton(samples: _Samples, folder: str) -> Iterator[str]:
    import_ffcv()
    import ffcv.writer
    from ffcv.fields import FloatField, IntField, JSONField, RGBImageField

    path = os.path.join(folder, f"{samples.name}.beton")
    page = 1 << max(21, (3 * _MAX_ASPECT * samples.view.side**2).bit_length())  # an image must fit in a page
    label_field = IntField() if samples.has_classes else JSONField()
    fields = {"image": RGBImageField("raw"), "label": label_field, ASPECT_FIELD: FloatField()}
    writer = ffcv.writer.DatasetWriter(path, fields, page, num_workers=1)
    workers: set[multiprocessing.process.BaseProcess] = set()
    ticker = ProgressTicker(f"Packing the {samples.name} split, seconds")
    started = time.monotonic()

    def watch(seconds: float) -> None:
        # FFCV polls a counter, for ever if its worker has died.
        if any(worker.exitcode for worker in workers):
            raise StorageError(f"FFCV's writer stopped on the {samples.name} split: a file or disk failed.")
        ticker.at(round(time.monotonic() - started))
        time.sleep(seconds)

    def process(**arguments: object) -> multiprocessing.process.BaseProcess:
        worker = multiprocessing.get_context("fork").Process(**arguments)  # type: ignore[arg-type]
        workers.add(worker)
        return worker

    no_bar = functools.partial(ffcv.writer.tqdm, disable=True)
    with patched(ffcv.writer, sleep=watch, Process=process, tqdm=no_bar):
        try:
            # One chunk: a longer queue that nobody reads would keep this process from exiting.
            writer.from_indexed_dataset(samples, chunksize=len(samples))
        finally:
            for worker in workers:
                worker.kill()
            with contextlib.suppress(AttributeError, FileNotFoundError):
                writer.metadata_sm.unlink()
    yield path
