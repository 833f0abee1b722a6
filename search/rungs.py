"""Asynchronous successive halving (ASHA), with rungs that suit fine-tuning."""

import math
from collections.abc import Sequence

from thawtune.spaces.sweep import Search

# Where the default rungs stand, as shares of the run, and the share that the first, the second... keeps.
_PLACES = (1 / 9, 2 / 9, 4 / 9, 2 / 3)
_KEEP = (1 / 5, 1 / 3, 1 / 4, 1 / 4)
# Until then, a trial that began with its classifier alone is not judged: its first epochs cost next to
# nothing and tell little but its learning rate.
_GRACE = 1 / 3


def default_rungs(epochs: int) -> dict[int, float]:
    """The share that each rung keeps, by the number of finished epochs at which it judges."""
    rungs = sorted({max(1, round(epochs * place)) for place in _PLACES})
    # Stopping just before the last epoch saves little, and that epoch is often a trial's best.
    return dict(zip((rung for rung in rungs if rung <= epochs - 2), _KEEP, strict=False))


class Rungs:
    def __init__(self, shares: dict[int, float], grace: float | None = None) -> None:
        """With a `grace`, in epochs, the rungs allow for a trial's schedule. Without, they are plain ASHA."""
        self.shares, self._grace = shares, grace
        self._entered: dict[int, list[tuple[float, float]]] = {rung: [] for rung in shares}

    @classmethod
    def of(cls, search: Search, epochs: int) -> "Rungs":
        if search.pruner == "none":
            return cls({})
        rungs, keep = search.rungs, search.keep
        shares = default_rungs(epochs) if rungs is None else dict.fromkeys(rungs, 1 / 3)
        if keep is not None:
            shares = dict(zip(shares, list(keep) * len(shares) if len(keep) == 1 else keep, strict=True))
        return cls(shares, epochs * _GRACE if rungs is None else None)

    def judge(self, merit: float, layers: Sequence[float]) -> str | None:
        """Enters a trial's latest score, higher being better, and returns why it stops, if it does.

        `layers` is how many layers it has trained in each epoch so far.
        """
        epochs, began_shallow = len(layers), layers[0] <= 1
        if epochs not in self.shares or (began_shallow and epochs <= (self._grace or 0)):
            return None
        # Unfreezing costs accuracy at first and pays later, so a trial that has unfrozen less is no rival.
        least = 0 if self._grace is None or began_shallow else layers[-1]
        entered = self._entered[epochs]
        entered.append((merit, layers[-1]))
        ahead = sum(other > merit and depth >= least for other, depth in entered)
        kept = math.ceil(self.shares[epochs] * len(entered) - 1e-9)
        if ahead < kept:
            return None
        return f"ranked {ahead + 1} of {len(entered)} at rung {epochs}, which keeps the best {kept}"
