"""How much evidence some images are, where relatives among them may all be right or wrong together."""

import math

import numpy as np

# With fewer groups than this, their spread says nothing about other groups.
ENOUGH_GROUPS = 10
_FULL_WEIGHT = (
    0.95  # the quantile from which all are kept, so that a few heavy images do not cost most others
)
RULE_OF_THREE = 3  # with no mistake in n independent cases, the true rate is under 3 / n at 95%


def independent_count(images: int, groups: np.ndarray | None, weights: np.ndarray | None = None) -> float:
    """Return how many unrelated images of equal weight would tell as much (Kish's effective sample size).

    For groups of one size, that is the number of groups.
    """
    if groups is None and weights is None:
        return images
    numbers = np.arange(images) if groups is None else np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(numbers, weights).astype(float)
    return float(sizes.sum() ** 2 / np.square(sizes).sum()) if images else 0.0


def running_independent_counts(groups: np.ndarray) -> np.ndarray:
    """Return `independent_count` of the first image, of the first two, and so on."""
    order = np.argsort(groups, kind="stable")
    places = np.arange(len(groups))
    earlier_relatives = np.empty(len(groups))
    earlier_relatives[order] = places - np.searchsorted(groups[order], groups[order])
    return np.asarray(np.square(places + 1.0) / np.cumsum(2 * earlier_relatives + 1))


def errors_for_95(independent: float) -> float:
    """Return the standard errors on each side of a 95% interval. With few groups they are many (Student)."""
    from scipy.special import stdtrit

    return float(stdtrit(max(1.0, independent - 1), 0.975))


def around_share(share: float, margin: float) -> tuple[float, float]:
    """Return the 95% interval of a share. Like Wilson's, it reaches further towards a half."""
    low = share - margin
    high = share + margin
    if 0 < share < 1:
        pull = margin**2 / (share * (1 - share))
        centre = (share + pull / 2) / (1 + pull)
        half_width = math.sqrt(margin**2 + pull**2 / 4) / (1 + pull)
        low = min(low, centre - half_width)
        high = max(high, centre + half_width)
    return max(0.0, low), min(1.0, high)


def share_interval(is_right: np.ndarray, groups: np.ndarray | None) -> tuple[float, float]:
    """Return the 95% interval of the share of right answers: Wilson's, widened by what groups add."""
    from scipy.stats import binomtest

    images = len(is_right)
    low, high = map(float, binomtest(int(is_right.sum()), images).proportion_ci(method="wilson"))
    if groups is None:
        return low, high
    share = float(is_right.mean())
    independent = independent_count(images, groups)
    misses_by_group = np.bincount(np.unique(groups, return_inverse=True)[1], is_right - share)
    standard_error = math.sqrt(np.square(misses_by_group).sum()) / images
    by_groups = around_share(share, errors_for_95(independent) * standard_error)
    unseen = RULE_OF_THREE / independent
    return max(0.0, min(low, by_groups[0], share - unseen)), min(1.0, max(high, by_groups[1], share + unseen))


def conformal_rank(images: int, independent: float, level: float) -> int:
    """Return the rank of the error that a new group's image stays within, with a chance of `level`.

    With too few groups for that level, the rank is above the number of images.
    """
    groups = max(1, math.floor(independent + 1e-9))
    return math.ceil(math.ceil((groups + 1) * level) * images / groups)


def proportional_places(weights: np.ndarray) -> np.ndarray:
    """Return as many places as can count equally, by leaving out some of the images that weigh less."""
    order = np.random.default_rng(0).permutation(len(weights))
    order = order[np.argsort(weights[order], kind="stable")]
    counts = np.round(np.cumsum(weights[order] / np.quantile(weights, _FULL_WEIGHT)))
    return np.sort(order[np.diff(counts, prepend=0) > 0])
