"""Keeps a sweep's checkpoints within their budget. What is dropped can be computed again."""

import itertools
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence

from thawtune.search.store.ranking import best_ended, best_plain, ranked
from thawtune.search.store.records import Epoch, Refit, Trial
from thawtune.spaces.errors import DamagedFileError
from thawtune.spaces.plan import Plan
from thawtune.trainables.io.checkpoint_names import CHECKPOINTS, Part, checkpoint_file, checkpoint_of
from thawtune.trainables.io.storage import PARTIAL, Folder
from thawtune.trainables.messages.job import Job

KEPT_TRIALS = 3
SWA_EPOCHS = 3
_LEADING_EPOCHS = 60
_SCORED: tuple[Part, ...] = ("weights", "val", "test", "folds", "plain", "known")
_RESUMABLE: tuple[Part, ...] = ("weights", "state")


def finalists(trials: Iterable[Trial]) -> list[Trial]:
    """Return the trials that the verdict compares, best first: each role's best, and a run's recipes."""
    order = ranked(trials)
    best = {trial.role: trial for trial in reversed(order)}
    recipes = {} if "probe" in best else {trial.recipe: trial for trial in reversed(order)}
    return [trial for trial in order if trial is best[trial.role] or trial is recipes.get(trial.recipe or "")]


def leading_epochs(trials: Iterable[Trial]) -> list[tuple[Trial, Epoch]]:
    """Return the epochs that a fit might have chosen: each probe's, and the tuned ones that score best."""
    epochs = [(trial, epoch) for trial in ranked(trials) for epoch in trial.history]
    epochs.sort(key=lambda pair: -pair[0].goal.merit(pair[1].metrics[pair[0].goal.metric]))
    probes = [(trial, epoch) for trial, epoch in epochs if trial.role == "probe"]
    tuned = [(trial, epoch) for trial, epoch in epochs if trial.role != "probe"]
    return probes + tuned[:_LEADING_EPOCHS]


def _files(checkpoint: str, parts: Sequence[Part]) -> list[str]:
    return [checkpoint_file(checkpoint, part) for part in parts]


def checkpoint_sizes(folder: Folder) -> dict[str, int]:
    return {f"{CHECKPOINTS}/{name}": size for name, size in folder.sizes(CHECKPOINTS).items()}


def always_kept(workers: int) -> int:
    """Return what the best and the running trials hold at any budget, in units of the trained weights."""
    return 8 + 4 * workers


def checkpoint_budget(job: Job, workers: int) -> int:
    """Return the sweep's budget.

    The default holds what is always kept, a fork a worker, and two more forks.
    """
    budgets = job.sweep.budgets
    weights = 4 * max(info.parameters for info in job.models.values())
    room = (always_kept(workers) + 3 * (workers + 2)) * weights  # a fork also holds Adam's state
    return max(budgets.checkpoints, room if budgets.may_grow else 0)


class Forks:
    """The epochs after which plans of a grid part, as long as one of the ways on is untried."""

    def __init__(self, plans: Iterable[Plan]) -> None:
        self._waiting: Counter[int] = Counter()
        self._forks: set[int] = set()
        self._reached: dict[int, tuple[float, str]] = {}  # the seconds up to there, and the checkpoint
        self.add(plans)

    def add(self, plans: Iterable[Plan]) -> None:
        ways: dict[int, set[int]] = {}
        for plan in plans:
            path = self._path(plan)
            self._waiting.update(path)
            for here, there in itertools.pairwise(path):
                ways.setdefault(here, set()).add(there)
        self._forks |= {here for here, onward in ways.items() if len(onward) > 1}

    @staticmethod
    def _path(plan: Plan) -> list[int]:
        path = [hash(plan.start)]
        for stage in plan.stages:
            path.append(hash((path[-1], stage.key)))
        return path[1:]

    def started(self, plan: Plan) -> None:
        self._waiting.subtract(self._path(plan))

    def reached(self, plan: Plan, trial: Trial) -> None:
        seconds = 0.0
        for here, epoch in zip(self._path(plan), trial.history, strict=False):
            seconds += epoch.seconds
            if here in self._forks:
                self._reached.setdefault(here, (seconds, epoch.checkpoint))

    def wanted(self) -> list[str]:
        """Return the forks' checkpoints, first those that would take longest to compute again."""
        waiting = (reached for here, reached in self._reached.items() if self._waiting[here] > 0)
        return [checkpoint for _, checkpoint in sorted(waiting, reverse=True)]


class CheckpointStore:
    def __init__(self, folder: Folder, budget: int, epochs: int, older: Sequence[Folder]) -> None:
        self._folder = folder
        self.budget = budget
        self._epochs = epochs
        self._sizes = checkpoint_sizes(folder)
        self._older = {name: old for old in older for name in checkpoint_sizes(old)}
        self._spared: set[str] = set()  # what no record accounts for
        self.refit: Refit | None = None

    def add(self, files: dict[str, int]) -> None:
        self._sizes |= files

    def has_weights(self, checkpoint: str) -> bool:
        return checkpoint_file(checkpoint, "weights") in self._sizes

    def is_resumable(self, checkpoint: str) -> bool:
        return all(name in self._sizes for name in _files(checkpoint, _RESUMABLE))

    def is_whole(self, checkpoint: str) -> bool:
        """Return whether a checkpoint's weights can be read."""
        from thawtune.trainables.io.tensor_files import read_tree

        try:
            read_tree(self._folder, checkpoint_file(checkpoint, "weights"))
        except (FileNotFoundError, DamagedFileError):
            return False
        return True

    def bring(self, names: Iterable[str]) -> None:
        """Copy what only a reused sweep has, so that this run folder stands alone."""
        for name in (self._older.keys() & set(names)) - self._sizes.keys():
            old = self._older.pop(name)
            if (size := checkpoint_sizes(old).get(name)) is not None:
                self._folder.upload(name, old / name)
                self._sizes[name] = size

    def bring_start(self, checkpoints: Sequence[str], trains_on: bool) -> int:
        """Copy in the latest checkpoint that a trial can go on from. Return how many epochs follow it."""
        for later, checkpoint in enumerate(reversed(checkpoints)):
            names = _files(checkpoint, _RESUMABLE if trains_on or later else ("weights",))
            if all(name in self._sizes or name in self._older for name in names):
                self.bring(names)
                return later
        return len(checkpoints)

    @property
    def _refitted(self) -> tuple[str, ...]:
        return self.refit.checkpoints[-1:] if self.refit else ()

    def _needed(self, trials: Sequence[Trial], order: list[Trial]) -> Iterator[str]:
        for trial in (*order[:KEPT_TRIALS], *finalists(order)):
            yield from _files(trial.best.checkpoint, _SCORED)
        for candidate in (best_plain(order), best_ended(order)):
            if candidate is not None:
                yield from _files(candidate.best.checkpoint, _SCORED)
        if any(trial.role == "probe" for trial in order):  # a fit chooses and estimates by these
            for _, epoch in leading_epochs(order):
                yield from _files(epoch.checkpoint, ("val", "folds"))
            if self.refit is None or not self.refit.checkpoints or not self.refit.is_of(order[0]):
                yield from _files(order[0].history[-1].checkpoint, _RESUMABLE)  # a refit may continue it
        for checkpoint in self._refitted:
            yield from _files(checkpoint, (*_SCORED, "state"))
        for trial in order[:1]:
            yield from (checkpoint_file(epoch.checkpoint, "weights") for epoch in trial.history[-SWA_EPOCHS:])
            yield checkpoint_file(trial.history[-1].checkpoint, "val")  # which a refit is calibrated on
        for trial in (trial for trial in trials if trial.is_cut_short and trial.history):
            yield from _files(trial.best.checkpoint, _SCORED)
            yield from _files(trial.history[-1].checkpoint, _RESUMABLE)
            length = trial.full_config.length(self._epochs)
            last = trial.history[max(0, length - SWA_EPOCHS) :]  # it may yet win
            yield from (checkpoint_file(epoch.checkpoint, "weights") for epoch in last)

    def bring_needed(self, trials: Sequence[Trial]) -> None:
        if self._older:
            self.bring(self._needed(trials, ranked(trials)))

    def tidy(self, trials: Sequence[Trial], forks: Iterable[str]) -> None:
        """Keep what is needed, and within the budget: forks, the next best trials, then small files."""
        if sum(self._sizes.values()) <= self.budget:
            return
        order = ranked(trials)
        known = self._known(trials).union(self.refit.checkpoints if self.refit else ())
        sizes = {name: size for name, size in self._sizes.items() if checkpoint_of(name) in known}
        kept = sizes.keys() & self._needed(trials, order)
        room = self.budget - sum(sizes[name] for name in kept)
        # A fork's weights and state are of use only together.
        wanted = [_files(checkpoint, _RESUMABLE) for checkpoint in forks]
        wanted = [names for names in wanted if all(name in sizes for name in names)]
        wanted += [_files(trial.best.checkpoint, _SCORED) for trial in order[KEPT_TRIALS : 4 * KEPT_TRIALS]]
        wanted += [[name] for name in sorted(sizes, key=sizes.__getitem__)]
        for names in wanted:
            size = sum(sizes.get(name, 0) for name in names if name not in kept)
            if size <= room:
                room -= size
                kept.update(names)
        for name in sizes.keys() - kept:
            self._drop(name)

    def keep_only_needed(self, trials: Sequence[Trial]) -> None:
        """Drop all that a finished fit can do without."""
        known = self._known(trials).union(self.refit.checkpoints if self.refit else ())
        ended = [trial.changed(status="pruned") if trial.is_open else trial for trial in trials]
        needed = set(self._needed(ended, ranked(ended)))
        for trial in trials:
            if trial.status == "paused":  # a resume with more time continues it
                needed.update(_files(trial.history[-1].checkpoint, _RESUMABLE))
        for name in self._sizes.keys() - needed:
            if checkpoint_of(name) in known:
                self._drop(name)

    def _drop(self, name: str) -> None:
        self._folder.delete(name)
        del self._sizes[name]

    def _known(self, trials: Sequence[Trial]) -> set[str]:
        return {epoch.checkpoint for trial in trials for epoch in trial.history}.union(self._refitted)

    def drop_strays(self, trials: Sequence[Trial], owners: Container[str]) -> None:
        """Remove what these owners' workers wrote for epochs that no record has. Any other file stays."""
        self._sizes = checkpoint_sizes(self._folder)
        known = self._known(trials)
        for name in self._sizes.keys() - self._spared:
            checkpoint = checkpoint_of(name)
            if name.endswith(PARTIAL) or (
                checkpoint not in known and checkpoint.rpartition("-")[0] in owners
            ):
                self._drop(name)
        self._spared = {name for name in self._sizes if checkpoint_of(name) not in known}
