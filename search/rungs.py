"""Asynchronous successive halving (ASHA), judged on each trial's best epoch so far."""

import bisect
import math
from collections.abc import Sequence

from thawtune.spaces.sweep import Search


def default_rungs(epochs: int) -> dict[int, float]:
    """The share that each rung keeps, by the number of finished epochs at which it judges."""
    rungs = {round(epochs * place): keep for place, keep in ((4 / 9, 0.25), (2 / 3, 0.25))}
    return {rung: keep for rung, keep in rungs.items() if 0 < rung < epochs}


class Rungs:
    def __init__(self, shares: dict[int, float]) -> None:
        self.shares = shares
        self._merits: dict[int, list[float]] = {rung: [] for rung in shares}  # each sorted, worst first

    @classmethod
    def of(cls, search: Search, epochs: int) -> "Rungs":
        if search.pruner == "none":
            return cls({})
        rungs, keep = search.rungs, search.keep
        shares = default_rungs(epochs) if rungs is None else dict.fromkeys(rungs, 1 / 3)
        if keep is not None:
            shares = dict(zip(shares, list(keep) * len(shares) if len(keep) == 1 else keep, strict=True))
        return cls(shares)

    def judge(self, merits: Sequence[float]) -> str | None:
        """Enters a trial whose epochs scored `merits`, higher being better. Returns why it stops, if it does."""
        rung = len(merits)
        if rung not in self.shares:
            return None
        best, entered = max(merits), self._merits[rung]
        ahead = len(entered) - bisect.bisect_right(entered, best)
        bisect.insort(entered, best)
        kept = math.ceil(self.shares[rung] * len(entered) - 1e-9)
        if ahead < kept:
            return None
        return f"ranked {ahead + 1} of {len(entered)} after {rung} epochs, where the best {kept} go on"
