"""Reads the features at a frozen network's taps, for a kernel head."""

import math
import time
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import xxhash
from torch import nn

from thawtune.spaces.backbone import InputSpec
from thawtune.spaces.config import Config
from thawtune.spaces.plan import digest
from thawtune.trainables.backend.compute import MULTIPLY_ADDS_A_SECOND
from thawtune.trainables.cluster.spreading import spread
from thawtune.trainables.data.loaders.split import limited_ids
from thawtune.trainables.inner_layers.taps import Tap, find_taps
from thawtune.trainables.io.node_cache import has_room, has_rows, shared_rows
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.probe.int8_cost import seconds_in_int8
from thawtune.trainables.methods.probe.int8_taps import Int8Taps, quantise_taps
from thawtune.trainables.methods.probe.solver.head_search import STREAMED_ROWS, Batch
from thawtune.trainables.methods.probe.solver.limits import MAX_LANDMARKS, max_classifier_images
from thawtune.trainables.methods.probe.tap_pass import FrozenNetwork, PassSpec, TapPass
from thawtune.trainables.models.forward_trace import example_images

BATCH = 32  # unless memory ran out
# A CPU worker takes on this much work at a time.
_CHUNK_MULTIPLY_ADDS = 2e11
_CALIBRATION_IMAGES = 32

_Found = tuple[np.ndarray, list[np.ndarray]]


class SplitReader:
    """Reads the features of one split.

    A small split's are kept in the node cache, so that a refit needs no forward pass. A large split's would
    take longer to write than to compute again, so only the classifier's input is kept, in memory.
    """

    def __init__(self, frozen: FrozenNetwork) -> None:
        context = frozen.context
        info = frozen.info
        self._frozen = frozen
        self._context = context
        self._numerics = context.numerics
        self.reader = frozen.feed.reader
        example = example_images(1, info.image_size).to(self._numerics.device)
        self.candidates = find_taps(frozen.network, info.layers, example)
        split = self.reader.split
        # A row of the table begins with a 1 if its image was readable.
        self._edges = np.cumsum([1, *(tap.size for tap in self.candidates)])
        self._table = None
        # A factory's weights may depend on the config, and its module may be edited between sweeps.
        is_cached = context.job.sweep.cache and info.name not in context.factories
        if is_cached and len(split) <= MAX_LANDMARKS and has_room(4 * len(split) * self._edges[-1]):
            self._table = self._cached_table()
        features = self.candidates[-1].size
        most = max_classifier_images(features) if frozen.spec.split == "train" else len(split)
        self.classifier_ids = limited_ids(split.strata, most)
        self._classifier_inputs = np.zeros((len(self.classifier_ids), features), np.float32)
        self._has_input = np.zeros(len(self.classifier_ids), bool)

    def _chunks(self, ids: np.ndarray) -> list[np.ndarray]:
        """Cut the ids into parts of whole batches, each worth sending to another worker."""
        batch = self._frozen.spec.batch_size
        size = STREAMED_ROWS
        if self._numerics.device == "cpu":
            size = min(size, int(_CHUNK_MULTIPLY_ADDS / max(1, sum(self._frozen.info.multiply_adds))))
        size = max(1, size // batch) * batch
        return [ids[start : start + size] for start in range(0, len(ids), size)]

    def _computed(
        self, chunks: Sequence[np.ndarray], taps: Sequence[Tap], int8: Int8Taps | None = None
    ) -> Iterator[_Found]:
        results = spread(TapPass(self._frozen, taps, int8), chunks, self._context.helpers)
        for found, chunk in zip(results, chunks, strict=True):
            self._note_unreadable(np.setdiff1d(chunk, found[0]))
            yield found

    def _note_unreadable(self, ids: np.ndarray) -> None:
        for sample in ids:
            self.reader.unreadable.setdefault(self.reader.split.entry(sample).name, "it cannot be decoded")

    def _table_name(self) -> str:
        frozen = self._frozen
        feed = frozen.feed
        weights = digest(frozen.info.name, frozen.info.digest, frozen.info.epsilon)
        images = (type(self.reader).__name__, self.reader.split.key, feed.mean, feed.std, feed.bgr)
        taps = [tap.model_dump() for tap in self.candidates]
        name = f"taps-{digest(weights, self._numerics.key, images, taps, frozen.spec.batch_size)}"
        if frozen.draws is not None:
            name += f"-{xxhash.xxh3_64_hexdigest(frozen.draws.tobytes())}"
        if torch.get_num_threads() != self._numerics.threads and not has_rows(name):
            name += f"-{torch.get_num_threads()}"  # a refit's many threads may round otherwise
        return name

    def _cached_table(self) -> np.ndarray:
        width = int(self._edges[-1])
        count = len(self.reader.split)
        size = self._frozen.spec.batch_size
        batches = np.split(np.arange(count), range(size, count, size))
        coming: dict[int, Iterator[_Found]] = {}  # the pass that is under way, by its next row

        def compute(start: int, stop: int) -> np.ndarray:
            results = coming.pop(start, None) or self._computed(batches[start // size :], self.candidates)
            ids, features = next(results)
            coming.clear()
            coming[stop] = results
            rows = np.zeros((stop - start, width), np.float32)
            rows[ids - start, 0] = 1
            rows[ids - start, 1:] = np.concatenate(features, axis=1)
            return rows.view(np.uint8)

        table = shared_rows(self._table_name(), count, 4 * width, size, compute).view(np.float32)
        coming.clear()
        self._note_unreadable(np.flatnonzero(table[:, 0] == 0))
        return table

    def _looked_up(self, table: np.ndarray, ids: np.ndarray, taps: Sequence[Tap]) -> _Found:
        ids = ids[table[ids, 0] == 1]
        places = map(self.candidates.index, taps)
        return ids, [table[ids, self._edges[place] : self._edges[place + 1]] for place in places]

    def _joined(self, parts: Sequence[_Found]) -> Batch:
        """Return the parts as one. The last tap is the classifier's input, which is kept here instead."""
        ids = np.concatenate([own for own, _ in parts])
        *features, inputs = map(np.concatenate, zip(*(own for _, own in parts), strict=True))
        is_kept = np.isin(ids, self.classifier_ids)
        places = np.searchsorted(self.classifier_ids, ids[is_kept])
        self._classifier_inputs[places] = inputs[is_kept]
        self._has_input[places] = True
        return ids, [torch.from_numpy(values).to(self._numerics.device) for values in features]

    def read(self, ids: np.ndarray, taps: Sequence[Tap]) -> Batch:
        """Return the readable ones among these rising ids, and their features."""
        wanted = [*taps, self.candidates[-1]]
        if self._table is not None and set(taps) <= set(self.candidates):
            return self._joined([self._looked_up(self._table, ids, wanted)])
        return self._joined(list(self._computed(self._chunks(ids), wanted)))

    def _int8_if_quicker(self, ids: np.ndarray, taps: Sequence[Tap]) -> Int8Taps | None:
        frozen = self._frozen
        numerics = self._numerics
        if numerics.device != "cpu" or self._context.job.sweep.precision != "auto":
            return None
        speed = MULTIPLY_ADDS_A_SECOND["cpu"] * torch.get_num_threads()  # not timed, so that results repeat
        seconds = len(ids) * sum(frozen.info.multiply_adds) / speed
        if seconds_in_int8(frozen.info, seconds) >= seconds:
            return None
        sample = np.sort(ids[:: math.ceil(len(ids) / _CALIBRATION_IMAGES)])
        batches = [images for _, images in frozen.batches(sample)]
        return quantise_taps(frozen.network, taps, torch.cat(batches)) if batches else None

    def stream(self, ids: np.ndarray, taps: Sequence[Tap]) -> Iterator[Batch]:
        """Yield the features of images that a head only learns from, and is not judged on, in any order."""
        if self._table is not None:
            parts = np.array_split(ids, math.ceil(len(ids) / STREAMED_ROWS))
            yield from (self.read(part, taps) for part in parts)
            return
        wanted = [*taps, self.candidates[-1]]
        chunks = self._chunks(ids)
        if self._context.until is not None:  # so that any beginning has the strata in proportion
            chunks = [ids[start :: len(chunks)] for start in range(len(chunks))]
        waiting: list[_Found] = []
        for found in self._computed(chunks, wanted, self._int8_if_quicker(ids, wanted)):
            waiting.append(found)
            if sum(len(own) for own, _ in waiting) >= STREAMED_ROWS / 2:
                yield self._joined(waiting)
                waiting = []
        if waiting:
            yield self._joined(waiting)

    def read_classifier_inputs(self) -> None:
        self.read(self.classifier_ids, [])

    def classifier_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids and the classifier's input, of the readable `classifier_ids` that were read."""
        return self.classifier_ids[self._has_input], self._classifier_inputs[self._has_input]


def split_reader(
    context: WorkerContext,
    config: Config,
    input_spec: InputSpec,
    split: str,
    network: nn.Module,
    microbatch: int | None,
    crop: int | None = None,
) -> SplitReader:
    """Return a reader of every candidate tap. The network must have its initial weights, in eval mode."""
    spec = PassSpec(config, input_spec, split, min(BATCH, microbatch or BATCH), crop)
    return SplitReader(FrozenNetwork(context, spec, network))


class FeatureReader:
    """Reads the images to learn from. In a refit, the validation images' ids follow the training images'."""

    def __init__(self, train: SplitReader, val: SplitReader | None, until: float | None = None) -> None:
        """After the time `until`, no more training images are streamed. `left_out` counts those."""
        parts = [train] if val is None else [train, val]
        self.split = train.reader.split if val is None else train.reader.split.followed_by(val.reader.split)
        self.left_out = 0
        self._until = until
        self.candidates = train.candidates
        self._parts = parts
        self._starts = np.cumsum([0, *(len(part.reader.split) for part in parts)]).tolist()

    def _by_part(self, ids: np.ndarray) -> list[tuple[SplitReader, int, np.ndarray]]:
        """Return each reader that has some of these images, with its first id and its own ids of them."""
        bounds = zip(self._parts, self._starts, self._starts[1:], strict=False)
        parts = [(part, start, ids[(start <= ids) & (ids < stop)] - start) for part, start, stop in bounds]
        return [(part, start, own) for part, start, own in parts if len(own)]

    def read(self, ids: np.ndarray, taps: Sequence[Tap]) -> Batch:
        found = []
        columns = []
        for part, start, own in self._by_part(ids):
            readable, features = part.read(own, taps)
            found.append(readable + start)
            columns.append(features)
        return np.concatenate(found), [torch.cat(column) for column in zip(*columns, strict=True)]

    def stream(self, ids: np.ndarray, taps: Sequence[Tap]) -> Iterator[Batch]:
        for part, start, own in reversed(self._by_part(ids)):  # the validation images are never left out
            waiting = len(own)
            for readable, features in part.stream(own, taps):
                yield readable + start, features
                waiting -= len(readable)
                if start == 0 and self._until is not None and time.time() > self._until:
                    self.left_out = waiting
                    break

    def read_classifier_inputs(self) -> None:
        for part in self._parts:
            part.read_classifier_inputs()

    def classifier_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        parts = [part.classifier_inputs() for part in self._parts]
        ids = [own + start for (own, _), start in zip(parts, self._starts, strict=False)]
        return np.concatenate(ids), np.concatenate([features for _, features in parts])
