"""Lists and reads FFCV's .beton files."""

import io
import os
import queue
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from thawtune.spaces.errors import InputError, ThawtuneError, first_few
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.decode.image import resize_to_view
from thawtune.trainables.data.decode.rgb import MAX_PIXELS
from thawtune.trainables.data.loaders.split import Pixels, Reader, Split
from thawtune.trainables.data.sources.datasets import class_name
from thawtune.trainables.data.sources.file_hashes import hash_large_file
from thawtune.trainables.data.sources.listing import Entry, Listing

ASPECT_FIELD = "true_aspect"  # in a pack: width over height, where the picture was squashed to a square
_RAW = 1  # FFCV's code for pixels that are stored without compression
_INSTALL = """FFCV is not installed, or does not import ({}). On Debian or Ubuntu:
    sudo apt-get install build-essential pkg-config libopencv-dev libturbojpeg0-dev libgl1 libglib2.0-0
    pip install '.[ffcv]'    # in thawtune's checkout: the extra thawtune[ffcv]"""


def import_ffcv() -> ModuleType:
    import torch

    threads = torch.get_num_threads()
    try:
        import ffcv
    except ImportError as error:
        raise InputError(_INSTALL.format(error)) from None
    torch.set_num_threads(threads)  # importing FFCV sets it to 1
    return ffcv


def _field(path: str, reader: Any, kind: str, given: str | None, role: str) -> str:
    names = [name for name, handler in reader.handlers.items() if type(handler).__name__ == kind]
    found = [name for name in names if name == (given or role)] or ([] if given else names)
    if len(found) != 1:
        raise InputError(
            f"data.{role}_field: name one {kind} of {path}. It has: {first_few(names) or 'none'}."
        )
    return str(found[0])


def _column(reader: Any, field: str) -> np.ndarray:
    return np.asarray(reader.metadata[f"f{reader.field_names.index(field)}"])


def _aspects(reader: Any, images: np.ndarray) -> np.ndarray:
    is_pack = ASPECT_FIELD in reader.field_names
    return _column(reader, ASPECT_FIELD) if is_pack else images["width"] / images["height"]


def _unsquashed(image: Image.Image, aspect: float) -> Image.Image:
    side = min(image.size)
    return image.resize((round(side * np.clip(aspect, 1, 8)), round(side * np.clip(1 / aspect, 1, 8))))


def _open(path: str) -> Any:
    import_ffcv()
    from ffcv.reader import Reader as BetonFile
    from ffcv.types import HeaderType

    try:
        header = np.fromfile(path, dtype=HeaderType, count=1)[0]
        size = os.path.getsize(path)
        if not 0 < header["num_samples"] < size or not 0 < header["alloc_table_ptr"] < size:
            raise ValueError("it is cut short")
        return BetonFile(path)
    except (AssertionError, IndexError, KeyError, ValueError, OSError) as error:
        raise InputError(f"{path}: not a whole .beton file ({error}). Write it again.") from None


def list_beton(path: str, data: Data, classes: Any) -> Listing:
    reader = _open(path)
    field = _field(path, reader, "RGBImageField", data.image_field, "image")
    images = _column(reader, field)
    labels = _column(reader, _field(path, reader, "IntField", data.label_field, "label"))
    groups = [""] * len(labels)
    if data.group_field and data.finds_groups:
        groups = list(map(str, _column(reader, _field(path, reader, "IntField", data.group_field, "group"))))
    # FFCV's compiled code trusts these tables: a wrong entry would crash or hang a worker.
    table = reader.alloc_table
    sizes = dict(zip(table["ptr"].tolist(), table["size"].tolist(), strict=True))
    for row, (mode, width, height, start) in enumerate(images.tolist()):
        fits = start in sizes and start + sizes[start] <= reader.header["alloc_table_ptr"]
        is_whole = fits and (mode != _RAW or sizes[start] == 3 * width * height)
        if not is_whole or not 0 < width * height <= MAX_PIXELS:
            raise InputError(f"{path}: not a whole .beton file (sample {row} is damaged). Write it again.")
    hashed = hash_large_file(path)
    names = [class_name(n, classes, path) for n in labels.tolist()]
    entries = [
        Entry(path, name, "train", groups[row], f"{row:09} {field}", row, 0, f"{hashed} {field} {row}")
        for row, name in enumerate(names)
    ]
    return Listing("beton", entries, None if classes is None else list(classes))


class BetonImages:
    """Gives the images of one .beton file as JPEG or PNG files."""

    def __init__(self, first: Entry) -> None:
        file = _open(first.location)
        self._images = _column(file, first.member.partition(" ")[2])
        self._sizes = dict(
            zip(file.alloc_table["ptr"].tolist(), file.alloc_table["size"].tolist(), strict=True)
        )
        self._aspects = _aspects(file, self._images)

    def read(self, entry: Entry) -> bytes:
        mode, width, height, start = self._images[entry.offset].tolist()
        content = np.fromfile(entry.location, np.uint8, self._sizes[start], offset=start).tobytes()
        if mode != _RAW:
            return content
        png = io.BytesIO()
        image = Image.frombytes("RGB", (width, height), content)
        _unsquashed(image, self._aspects[entry.offset]).save(png, "PNG", compress_level=1)
        return png.getvalue()


def file_reader(reader: str) -> Callable[[Entry], bytes]:
    """A function that gives any entry of a listing with this reader as an image file."""
    opened: dict[str, BetonImages] = {}

    def read_from_beton(entry: Entry) -> bytes:
        if entry.location not in opened:
            opened[entry.location] = BetonImages(entry)
        return opened[entry.location].read(entry)

    return read_from_beton if reader == "beton" else Entry.read


def _whole_picture(height: int, width: int, scale: Any, ratio: Any) -> tuple[int, int, int, int]:
    return 0, 0, height, width


class BetonReader(Reader):
    """Keeps one FFCV Loader, whose pipeline takes seconds to compile, for all epochs and trials.

    FFCV decodes and resizes. Its own augmentations ignore every seed, so those are done afterwards.
    """

    def __init__(self, split: Split, threads: int) -> None:
        super().__init__(split, threads)
        import torch

        first = split.entry(0)
        field = first.member.partition(" ")[2]
        file = _open(first.location)
        images = _column(file, field)
        self._rows = np.array([split.entry(i).offset for i in range(len(split))], dtype=np.uint64)
        self._aspects = _aspects(file, images)[self._rows].astype(np.float32)
        has_own_shape = np.allclose(self._aspects, (images["width"] / images["height"])[self._rows])
        # FFCV can neither pad nor undo a squash, so then it gives whole pictures that are fitted here.
        is_resized_whole = split.view.fit in ("squash", "stretch")
        self._fits_here = split.view.fit == "pad" or (not is_resized_whole and not has_own_shape)

        from ffcv.fields.decoders import CenterCropRGBImageDecoder
        from ffcv.loader import Loader

        class WholePictureDecoder(CenterCropRGBImageDecoder):
            get_crop_generator = staticmethod(_whole_picture)

        wants_whole = self._fits_here or is_resized_whole
        decoder = WholePictureDecoder if wants_whole else CenterCropRGBImageDecoder
        pipelines = dict.fromkeys(file.field_names) | {field: [decoder((split.view.side,) * 2, ratio=1.0)]}
        kept = torch.get_num_threads()
        # One core is left to the thread that augments and trains meanwhile.
        workers = max(1, min(threads, len(os.sched_getaffinity(0))) - 1)
        self._loader = Loader(first.location, 1, workers, os_cache=True, pipelines=pipelines, drop_last=False)
        torch.set_num_threads(kept)

    def read(self, batches: Sequence[np.ndarray]) -> Iterator[Pixels]:
        chunks = self._chunks(np.concatenate(batches))
        held = list[np.ndarray]()
        try:
            for ids in batches:
                while sum(len(chunk) for chunk in held) < len(ids):
                    held.append(next(chunks))
                images = held[0] if len(held) == 1 else np.concatenate(held)
                held = [images[len(ids) :]] if len(images) > len(ids) else []
                yield self._pixels(ids, images[: len(ids)])
        finally:
            chunks.close()

    def _chunks(self, ids: np.ndarray) -> Any:
        import torch
        from ffcv.loader.epoch_iterator import EpochIterator

        kept = torch.get_num_threads()
        self._loader.batch_size = 128
        thread = EpochIterator(self._loader, self._rows[ids])
        try:
            while True:
                # Not next(thread): that waits for ever once an exception has ended the thread.
                alive = thread.is_alive()
                try:
                    _, (images,) = thread.output_queue.get(timeout=0.2)
                except queue.Empty:
                    if alive:
                        continue
                    raise ThawtuneError(f"FFCV's pipeline failed on {self._loader.fname}.") from None
                torch.set_num_threads(kept)  # the pipeline's thread has changed it
                yield np.array(images)  # FFCV reuses its buffers
        finally:
            # Left alone, the thread of an unfinished epoch would wait on its full queue for ever.
            thread.iter_ixes = iter(())
            while thread.is_alive():
                while not thread.output_queue.empty():
                    thread.output_queue.get()
                thread.join(0.001)
            thread.close()

    def _pixels(self, ids: np.ndarray, images: np.ndarray) -> Pixels:
        if self.split.view.fit == "squash":
            return Pixels(ids, images, self._aspects[ids])
        for index, aspect in enumerate(self._aspects[ids].tolist() if self._fits_here else ()):
            images[index] = resize_to_view(
                _unsquashed(Image.fromarray(images[index]), aspect), self.split.view
            )[0]
        return Pixels(ids, images, np.ones(len(ids), np.float32))
