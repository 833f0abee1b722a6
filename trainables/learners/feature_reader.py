"""Reads the features at a frozen network's taps, for a kernel head."""

from collections.abc import Sequence

import numpy as np
import torch
import xxhash
from torch import nn

from thawtune.spaces.backbone import InputSpec
from thawtune.spaces.plan import digest
from thawtune.trainables.backend.numerics import Numerics
from thawtune.trainables.data.loaders import augmentation
from thawtune.trainables.data.loaders.concat import JoinedReader
from thawtune.trainables.data.loaders.loader import ImageFeed
from thawtune.trainables.heads.limits import MAX_LANDMARKS
from thawtune.trainables.heads.solver import Batch
from thawtune.trainables.heads.taps import Tap, find_taps, tap_features
from thawtune.trainables.io.node_cache import has_room, has_rows, shared_rows
from thawtune.trainables.learners.context import WorkerContext
from thawtune.trainables.models.forward_trace import example_images

BATCH = 32  # unless memory ran out


class SplitReader:
    """Reads the features of one split.

    A small split's are kept in the node cache, so that a refit needs no forward pass. A large split's would
    take longer to write than to compute again, so only the classifier's input is kept, in memory.
    """

    def __init__(
        self,
        network: nn.Module,
        candidates: Sequence[Tap],
        feed: ImageFeed,
        numerics: Numerics,
        batch_size: int,
        weights_key: str | None,
        draws: np.ndarray | None = None,
    ) -> None:
        """`weights_key` names the network's weights. Without one, nothing goes into the node cache.

        With `draws`, each image is augmented, always in the same way.
        """
        self._draws = draws
        self.reader = feed.reader
        self._network = network
        self.candidates = list(candidates)
        self._feed = feed
        self._numerics = numerics
        self._batch_size = batch_size
        count = len(feed.reader.split)
        # A row of the table begins with a 1 if its image was readable.
        self._edges = np.cumsum([1, *(tap.size for tap in candidates)])
        self._table = None
        if weights_key is not None and count <= MAX_LANDMARKS and has_room(4 * count * self._edges[-1]):
            self._table = self._cached_table(weights_key)
        self._classifier_inputs = np.zeros((count, candidates[-1].size), np.float32)
        self._is_readable = np.zeros(count, bool)

    def _computed(self, ids: np.ndarray, taps: Sequence[Tap]) -> Batch:
        found = [ids[:0]]
        columns = [[torch.empty(0, tap.size, device=self._numerics.device)] for tap in taps]
        batches = np.split(ids, range(self._batch_size, len(ids), self._batch_size))
        for readable, images in self._feed(batches, self._draws):
            if not len(readable):
                continue
            with torch.no_grad(), self._numerics.autocast():
                features = tap_features(self._network, images, taps)
            found.append(readable)
            for column, values in zip(columns, features, strict=True):
                column.append(values)
        return np.concatenate(found), [torch.cat(column) for column in columns]

    def _cached_table(self, weights_key: str) -> np.ndarray:
        width = int(self._edges[-1])

        def compute(start: int, stop: int) -> np.ndarray:
            rows = np.zeros((stop - start, width), np.float32)
            ids, features = self._computed(np.arange(start, stop), self.candidates)
            rows[ids - start, 0] = 1
            rows[ids - start, 1:] = torch.cat(features, dim=1).cpu().numpy()
            return rows.view(np.uint8)

        feed = self._feed
        split = self.reader.split
        images = (type(self.reader).__name__, split.key, feed.mean, feed.std, feed.bgr)
        taps = [tap.model_dump() for tap in self.candidates]
        name = f"taps-{digest(weights_key, self._numerics.key, images, taps, self._batch_size)}"
        if self._draws is not None:
            name += f"-{xxhash.xxh3_64_hexdigest(self._draws.tobytes())}"
        if torch.get_num_threads() != self._numerics.threads and not has_rows(name):
            name += f"-{torch.get_num_threads()}"  # a refit's many threads may round otherwise
        table = shared_rows(name, len(split), 4 * width, self._batch_size, compute).view(np.float32)
        for sample in np.flatnonzero(table[:, 0] == 0):
            self.reader.unreadable.setdefault(split.entry(sample).name, "it cannot be decoded")
        return table

    def _looked_up(self, table: np.ndarray, ids: np.ndarray, taps: Sequence[Tap]) -> Batch:
        ids = ids[table[ids, 0] == 1]
        places = map(self.candidates.index, taps)
        columns = [table[ids, self._edges[place] : self._edges[place + 1]] for place in places]
        return ids, [torch.from_numpy(column).to(self._numerics.device) for column in columns]

    def read(self, ids: np.ndarray, taps: Sequence[Tap]) -> Batch:
        """Return the readable ones among these rising ids, and their features."""
        wanted = [*taps, self.candidates[-1]]
        if self._table is None or not set(taps) <= set(self.candidates):
            readable, features = self._computed(ids, wanted)
        else:
            readable, features = self._looked_up(self._table, ids, wanted)
        self._classifier_inputs[readable] = features.pop().cpu().numpy()
        self._is_readable[readable] = True
        return readable, features

    def classifier_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids of the readable images among those read so far, and the classifier's input."""
        ids = np.flatnonzero(self._is_readable)
        return ids, self._classifier_inputs[ids]


def split_reader(
    context: WorkerContext,
    input_spec: InputSpec,
    split: str,
    network: nn.Module,
    microbatch: int | None,
    crop: int | None = None,
) -> SplitReader:
    """Return a reader of every candidate tap. The network must have its initial weights, in eval mode.

    `crop` is the number of a random crop to take of each image. It shows the same part to every model.
    """
    job = context.job
    info = job.info(input_spec.backbone.sized_model)
    taps = find_taps(network, info.layers, example_images(1, info.image_size).to(context.numerics.device))
    limit = None if split == "val" else input_spec.limit
    feed = context.images(
        split, InputSpec(input_spec.backbone, "none" if crop is None else "standard", limit)
    )
    draws = None if crop is None else augmentation.draws(job.sweep.seed, crop, len(feed.reader.split))
    # A factory's weights may depend on the config, and its module may be edited between sweeps.
    is_cached = job.sweep.cache and info.name not in context.factories
    key = digest(info.name, info.digest, info.epsilon) if is_cached else None
    return SplitReader(network, taps, feed, context.numerics, min(BATCH, microbatch or BATCH), key, draws)


class FeatureReader:
    """Reads the images to learn from. In a refit, the validation images' ids follow the training images'."""

    def __init__(self, train: SplitReader, val: SplitReader | None) -> None:
        parts = [train] if val is None else [train, val]
        self.split = train.reader.split if val is None else JoinedReader(train.reader, val.reader).split
        self.candidates = train.candidates
        self._parts = parts
        self._starts = np.cumsum([0, *(len(part.reader.split) for part in parts)]).tolist()

    def read(self, ids: np.ndarray, taps: Sequence[Tap]) -> Batch:
        found = []
        columns = []
        for part, start, stop in zip(self._parts, self._starts, self._starts[1:], strict=False):
            own = ids[(start <= ids) & (ids < stop)]
            if len(own):
                readable, features = part.read(own - start, taps)
                found.append(readable + start)
                columns.append(features)
        return np.concatenate(found), [torch.cat(column) for column in zip(*columns, strict=True)]

    def classifier_inputs(self) -> tuple[np.ndarray, np.ndarray]:
        parts = [part.classifier_inputs() for part in self._parts]
        ids = [own + start for (own, _), start in zip(parts, self._starts, strict=False)]
        return np.concatenate(ids), np.concatenate([features for _, features in parts])
