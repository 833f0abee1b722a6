"""Lists and reads FFCV's .beton files."""

import io
import os
import queue
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.data.decode.image import resize_to_view
from thawtune.trainables.data.loaders.split import Pixels, Reader, Split
from thawtune.trainables.data.sources.beton_file import RAW_MODE, open_beton, read_column
from thawtune.trainables.data.sources.listing import Entry

ASPECT_FIELD = "true_aspect"  # in a pack: width over height, where the picture was squashed to a square


def _aspects(reader: Any, images: np.ndarray) -> np.ndarray:
    is_pack = ASPECT_FIELD in reader.field_names
    return read_column(reader, ASPECT_FIELD) if is_pack else images["width"] / images["height"]


def _unsquashed(image: Image.Image, aspect: float) -> Image.Image:
    side = min(image.size)
    return image.resize((round(side * np.clip(aspect, 1, 8)), round(side * np.clip(1 / aspect, 1, 8))))


class BetonImages:
    """Gives the images of one .beton file as JPEG or PNG files."""

    def __init__(self, first: Entry) -> None:
        file = open_beton(first.location)
        self._images = read_column(file, first.member.partition(" ")[2])
        self._sizes = dict(
            zip(file.alloc_table["ptr"].tolist(), file.alloc_table["size"].tolist(), strict=True)
        )
        self._aspects = _aspects(file, self._images)

    def read(self, entry: Entry) -> bytes:
        mode, width, height, start = self._images[entry.offset].tolist()
        content = np.fromfile(entry.location, np.uint8, self._sizes[start], offset=start).tobytes()
        if mode != RAW_MODE:
            return content
        png = io.BytesIO()
        image = Image.frombytes("RGB", (width, height), content)
        _unsquashed(image, self._aspects[entry.offset]).save(png, "PNG", compress_level=1)
        return png.getvalue()


def file_reader(reader: str) -> Callable[[Entry], bytes]:
    """Return a function that gives any entry of a listing with this reader as an image file."""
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
        file = open_beton(first.location)
        images = read_column(file, field)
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
