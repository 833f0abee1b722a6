"""Asynchronous successive halving (ASHA), judged on each trial's best epoch so far."""

import bisect
import math
from collections.abc import Sequence

from thawtune.spaces.sweep import Search


# Where the default rungs stand, as shares of the run, and the share of trials that each keeps.
_DEFAULT = ((1 / 9, 1 / 3), (4 / 9, 1 / 5), (2 / 3, 1 / 4))
# Until then, a trial that has trained only its classifier is not judged: such epochs cost next to nothing,
# and tell little but the learning rate.
_GRACE = 1 / 3


def default_rungs(epochs: int) -> dict[int, float]:
    """The share that each rung keeps, by the number of finished epochs at which it judges."""
    rungs = {max(1, round(epochs * place)): keep for place, keep in reversed(_DEFAULT)}
    return {rung: rungs[rung] for rung in sorted(rungs) if rung < epochs}


class Rungs:
    def __init__(self, shares: dict[int, float], grace: float = 0) -> None:
        self.shares, self._grace = shares, grace
        self._merits: dict[int, list[float]] = {rung: [] for rung in shares}  # each sorted, worst first

    @classmethod
    def of(cls, search: Search, epochs: int) -> "Rungs":
        if search.pruner == "none":
            return cls({})
        rungs, keep = search.rungs, search.keep
        shares = default_rungs(epochs) if rungs is None else dict.fromkeys(rungs, 1 / 3)
        if keep is not None:
            shares = dict(zip(shares, list(keep) * len(shares) if len(keep) == 1 else keep, strict=True))
        return cls(shares, epochs * _GRACE if rungs is None else 0)

    def judge(self, merits: Sequence[float], trainable_layers: int) -> str | None:
        """Enters a trial whose epochs scored `merits`, higher being better. Returns why it stops, if so."""
        rung = len(merits)
        if rung not in self.shares or (rung <= self._grace and trainable_layers <= 1):
            return None
        best, entered = max(merits), self._merits[rung]
        ahead = len(entered) - bisect.bisect_right(entered, best)
        bisect.insort(entered, best)
        kept = math.ceil(self.shares[rung] * len(entered) - 1e-9)
        if ahead < kept:
            return None
        return f"ranked {ahead + 1} of {len(entered)} at rung {rung}, which keeps the best {kept}"
