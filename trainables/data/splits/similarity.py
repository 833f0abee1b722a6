"""Groups the images that show one photo or one recording, going by their pixels.

No fixed distance would do: two parts on a conveyor are more alike than a photo and its cropped copy. So a
group's images must be much closer to one another than to any other, and must not be most of a class.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from thawtune.spaces.data_version import DecodeSpec
from thawtune.spaces.plan import digest
from thawtune.trainables.data.decode.image import View
from thawtune.trainables.data.loaders.beton import file_reader
from thawtune.trainables.data.loaders.decoded import picture_table
from thawtune.trainables.data.loaders.shards import fetch_samples
from thawtune.trainables.data.sources.listing import Entry, reading_threads
from thawtune.trainables.io.node_cache import load_memo, save_memo

THUMBNAIL_SIDE = 32  # as `alignment` takes them
# The largest distance between two linked images of a group.
_FARTHEST = 0.1
# The nearest image outside a group must be this many times as far away as the linked images.
_GAP = 4.0
_NOISE = 0.012  # distances below this count as equal
_APART = 0.1  # the least distance to any other image, for a group that might be one by chance
# The largest distance between a picture and its resized or compressed copy.
_RESAVED = 0.005
# If this share of the compared pairs are near, all images count as alike.
_NEARLY_ALL = 0.9
_MOST_OF_A_CLASS = 0.6
_FEW = 10  # a larger group of mixed classes is a camera's view, not a recording of one thing
_PURITY = 0.9
# A scored image with many copies gets up to this many times the usual number of candidates.
_MOST_TIMES = 16
# The driver reads shards of at most this size to find copies. Other images it reads anyway.
_MAX_SHARD_BYTES = 2 * 10**9
_METHOD = 1  # to be raised when the groups come out otherwise, since the node cache remembers them


def can_compare(entries: Sequence[Entry], reader: str) -> bool:
    return reader != "shards" or sum(entry.size for entry in entries) <= _MAX_SHARD_BYTES


def similar_images(
    entries: Sequence[Entry], reader: str, decoding: DecodeSpec, most_of_a_class: float = _MOST_OF_A_CLASS
) -> list[list[int]]:
    """Return the groups of similar images, as indexes into `entries`."""
    labels = [entry.label for entry in entries]
    images = digest([entry.digest for entry in entries], decoding)
    memo = f"likeness-{digest(images, labels, most_of_a_class, _METHOD)}"
    if (groups := load_memo(memo)) is None:
        from thawtune.trainables.data.splits.alignment import closest_pairs

        groups = groups_by_likeness(
            *closest_pairs(thumbnails(entries, reader, decoding)), labels, most_of_a_class
        )
        save_memo(memo, groups)
    return list(groups)


def look_like_scored(
    new: Sequence[Entry], scored: Sequence[Entry], trained: Sequence[Entry], reader: str, decoding: DecodeSpec
) -> np.ndarray:
    """Return for each new entry whether it is much closer to a scored image than any trained one is.

    Only the nearest candidates of each scored image are aligned, and more of them as long as one matches.
    """
    from thawtune.trainables.data.splits.alignment import Descriptors, candidates_among, pair_distances

    new_pictures, scored_pictures, trained_pictures = (
        Descriptors.of(thumbnails(entries, reader, decoding)) for entries in (new, scored, trained)
    )
    pairs = candidates_among(scored_pictures, trained_pictures)
    to_unrelated = np.ones(len(scored))
    np.minimum.at(to_unrelated, pairs[:, 0], pair_distances(scored_pictures, trained_pictures, pairs))
    is_alike = np.zeros(len(new), bool)
    searching = np.arange(len(scored))
    times = 1
    while len(searching) and not is_alike.all():
        left = np.flatnonzero(~is_alike)
        pairs = candidates_among(scored_pictures.take(searching), new_pictures.take(left), times)
        pairs = np.stack([searching[pairs[:, 0]], left[pairs[:, 1]]], axis=1)
        distances = pair_distances(scored_pictures, new_pictures, pairs)
        stands_apart = _GAP * np.maximum(distances, _NOISE) <= to_unrelated[pairs[:, 0]]
        matches = pairs[(distances <= _FARTHEST) & stands_apart]
        is_alike[matches[:, 1]] = True
        searching = np.unique(matches[:, 0])
        times = min(2 * times, _MOST_TIMES)
    return is_alike


def thumbnails(entries: Sequence[Entry], reader: str, decoding: DecodeSpec) -> np.ndarray:
    """Return a thumbnail of each entry. That of an unreadable image is black."""
    view = View(THUMBNAIL_SIDE, "stretch", decoding=decoding)
    name = digest([entry.digest for entry in entries], decoding)
    read = file_reader(reader)

    def files(start: int, stop: int) -> Callable[[int], bytes]:
        if reader == "shards":
            return fetch_samples({row: entries[row] for row in range(start, stop)}).__getitem__
        return lambda row: read(entries[row])

    threads = reading_threads()
    return picture_table(f"thumbnails-{name}", len(entries), view, threads, files)["pixels"]


@dataclass
class _Cluster:
    labels: Counter[str]
    members: list[int]
    widest_link: float
    groups: list[list[int]]  # the largest ones within it


def _is_group(
    cluster: _Cluster,
    nearest_outside: float,
    totals: Counter[str],
    are_all_alike: bool,
    most_of_a_class: float,
) -> bool:
    """Return whether a cluster is tight, stands apart from other images, and is no whole class."""
    size = len(cluster.members)
    is_tight = size > 1 and cluster.widest_link <= _FARTHEST
    if not is_tight or nearest_outside < _GAP * max(cluster.widest_link, _NOISE):
        return False
    may_be_chance = size > _FEW or (are_all_alike and cluster.widest_link > _RESAVED)
    if may_be_chance and nearest_outside < _APART:
        return False
    if size > _FEW and max(cluster.labels.values()) < _PURITY * size:
        return False
    return all(
        count == 1 or count <= most_of_a_class * totals[name] for name, count in cluster.labels.items()
    )


def groups_by_likeness(
    pairs: np.ndarray, distances: np.ndarray, labels: Sequence[str], most_of_a_class: float = _MOST_OF_A_CLASS
) -> list[list[int]]:
    """Single-linkage clustering. Of nested clusters that qualify, the largest is the group."""
    totals = Counter(labels)
    near_pairs = np.count_nonzero(distances < _GAP * _FARTHEST)
    are_all_alike = near_pairs > _NEARLY_ALL * len(distances)  # as from a fixed camera
    clusters: dict[int, _Cluster] = {}

    def cluster_of(image: int) -> _Cluster:
        if image not in clusters:
            clusters[image] = _Cluster(Counter([labels[image]]), [image], 0.0, [])
        return clusters[image]

    def close(cluster: _Cluster, nearest_outside: float) -> None:
        if _is_group(cluster, nearest_outside, totals, are_all_alike, most_of_a_class):
            cluster.groups = [list(cluster.members)]

    order = np.argsort(distances, kind="stable")
    order = order[distances[order] < _GAP * _FARTHEST]
    for (first, second), distance in zip(pairs[order].tolist(), distances[order].tolist(), strict=True):
        smaller, larger = sorted(map(cluster_of, (first, second)), key=lambda cluster: len(cluster.members))
        if smaller is larger:
            continue
        close(smaller, distance)
        close(larger, distance)
        larger.labels.update(smaller.labels)
        larger.members += smaller.members
        larger.groups += smaller.groups
        larger.widest_link = distance
        clusters.update(dict.fromkeys(smaller.members, larger))
    remaining = [cluster for image, cluster in clusters.items() if image == cluster.members[0]]
    for cluster in remaining:
        close(cluster, math.inf)
    return [group for cluster in remaining for group in cluster.groups]
