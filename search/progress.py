"""Shows a running sweep: a live table on a terminal, plain lines anywhere else."""

import math
import sys
import textwrap
import time
from collections.abc import Iterable

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Goal, Trial
from thawtune.search.store.results_table import settings_text
from thawtune.spaces.units import duration_text

_SHOWN_TRIALS = 12
_STATE_SECONDS = 30  # without a terminal, the sweep's state is printed this often while epochs finish
_WIDTH = 120
_INDENT = " " * len("trial 123 ")


def printable(text: str) -> str:
    """Escape control characters and bytes that are not text, which users' names may hold."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


class Progress:
    def __init__(self, goal: Goal, epochs: int, quiet: bool, began: float | None = None) -> None:
        self._goal = goal
        self._epochs = epochs
        self._quiet = quiet
        console = Console(force_jupyter=False, highlight=False, soft_wrap=True)
        is_terminal = sys.stdout.isatty()
        self._live = Live(console=console, auto_refresh=False, transient=True) if is_terminal else None
        self._open: dict[int, Trial] = {}
        self._ended = 0
        self._best: list[Trial] = []  # of those that have ended, if any
        self._leader: Trial | None = None  # by a fit's evidence
        self._notes: set[str] = set()
        self.total: int | None = 0
        self._deadline = math.inf
        self._stated = time.monotonic()
        self._drawn = self._stated
        self._began = began or self._stated
        self._first: tuple[float, float] | None = None  # the time, and the trials done, as training began

    def begin(self, trials: Iterable[Trial], total: int | None, deadline: float) -> None:
        """Start the display. Without a `total`, the time decides when the sweep ends."""
        self.total = total
        self._deadline = deadline
        self._ended = 0
        for trial in trials:
            self._count(trial)
        if self._live is not None and not self._quiet:
            self._live.start()

    def expect_end_in(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def end(self) -> None:
        if self._live is not None:
            self._live.stop()

    def say(self, text: str) -> None:
        if not self._quiet:
            print(printable(text), flush=True)  # a live table redirects this above itself

    def _say_wrapped(self, line: str) -> None:
        width = _WIDTH if self._live is None else min(_WIDTH, self._live.console.width)
        wrapper = textwrap.TextWrapper(
            width, subsequent_indent=_INDENT, break_long_words=False, break_on_hyphens=False
        )
        self.say(wrapper.fill(printable(line)))

    def note(self, text: str) -> None:
        """Print a note once, even in a quiet sweep."""
        if text not in self._notes:
            self._notes.add(text)
            print(printable(f"Note: {text}"), file=sys.stderr, flush=True)

    def show_leader(self, trial: Trial, folder: str) -> None:
        """Say which trial a fit would choose if it ended now, unless that has been said."""
        if self._leader is not None and self._leader.best.checkpoint == trial.best.checkpoint:
            return
        config = trial.full_config
        gone = duration_text(time.monotonic() - self._began)
        line = (
            f"Best after {gone}: {trial.name}, {config.model} at {config.image_size} px, "
            f"{self._goal.metric} {trial.best_value:.4f}."
        )
        if self._leader is None:
            line += f" From now on, `thawtune export {folder} --to model` gives the best so far."
        self._leader = trial
        self.say(line)

    def _count(self, trial: Trial) -> None:
        self._open[trial.trial] = trial
        if not trial.is_open:
            del self._open[trial.trial]
            self._ended = self._ended + 1
            self._best = ranked([*self._best, trial])[:1]

    def changed(self, trial: Trial) -> None:
        self._count(trial)
        self._first = self._first or (time.monotonic(), self._done())
        if not trial.is_open:
            self._say_wrapped(self._line(trial))
        if self._live is None and time.monotonic() - self._stated > _STATE_SECONDS:
            self._stated = time.monotonic()
            self._say_wrapped(self._state_line())

    def _running(self) -> list[Trial]:
        return [trial for trial in self._open.values() if trial.status == "running"][:_SHOWN_TRIALS]

    def _epochs_done(self, trial: Trial) -> str:
        return f"{trial.epochs}/{trial.full_config.length(self._epochs)}"

    def _state_line(self) -> str:
        running = ", ".join(f"trial {t.trial} at {self._epochs_done(t)}" for t in self._running())
        return f"So far: {self._overall()}" + (f"; {running}" if running else "")

    def tick(self) -> None:
        if self._live is None or self._quiet or time.monotonic() - self._drawn < 0.5:
            return
        self._drawn = time.monotonic()
        lines = [Text(printable(self._line(t)), no_wrap=True, overflow="ellipsis") for t in self._running()]
        by_time = (self._deadline - self._began, self._drawn - self._began)
        total, done = by_time if self.total is None else (self.total, self._done())
        bar = ProgressBar(total, done, width=40)
        self._live.update(Group(Text(), *lines, bar, Text(), Text(self._overall(), "bold")), refresh=True)

    def _line(self, trial: Trial) -> str:
        value = "     -" if trial.best_value is None else f"{trial.best_value:.4f}"
        why = f"  {trial.reason}" if trial.status in ("failed", "diverged") else ""
        where = f"{self._epochs_done(trial)} epochs"
        return f"trial {trial.trial:<3} {trial.status:<9} {where}  {value}  {settings_text(trial)}{why}"

    def _done(self) -> float:
        return self._ended + sum(trial.epochs for trial in self._open.values()) / self._epochs

    def _overall(self) -> str:
        parts = [f"{self._ended} trials" if self.total is None else f"{self._ended}/{self.total} trials"]
        leaders = [self._leader] if self._leader else ranked([*self._best, *self._open.values()])
        for best in leaders[:1]:
            parts.append(f"best {self._goal.metric} {best.best_value:.4f}")
        parts.append(f"{duration_text(time.monotonic() - self._began)} gone")
        return ", ".join(
            parts + ([] if (left := self.left) is None else [f"about {duration_text(left)} left"])
        )

    @property
    def left(self) -> float | None:
        """Return the seconds that are left, if that can be estimated yet."""
        now = time.monotonic()
        done = self._done()
        left = self._deadline - now
        if self.total is not None and self._first is not None and done - self._first[1] >= 0.5:
            left = min(left, (now - self._first[0]) / (done - self._first[1]) * (self.total - done))
        return max(0.0, left) if left < math.inf else None
