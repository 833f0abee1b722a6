"""The errors that thawtune reports to users without a traceback."""

import difflib
from collections.abc import Iterable


class ThawtuneError(Exception):
    """A failure whose message says all that the user needs."""


class InputError(ThawtuneError, ValueError):
    """A setting, file or folder that cannot be used. The message names it and the fix."""


class SizeError(InputError):
    """A model cannot take an image size, though it may take another."""


class StartingError(InputError):
    """A run folder has no records yet, because its sweep is still starting. Try again later."""


class DamagedFileError(ThawtuneError):
    """A stored file is cut short or altered."""


class StorageError(ThawtuneError):
    """A disk or bucket refused a read or a write."""


class SweepError(ThawtuneError):
    """A sweep has no result."""


class OutOfMemoryError(SweepError):
    """A sweep stopped, certainly or probably because memory ran out. It can be resumed."""

    def __init__(self, what_happened: str) -> None:
        advice = "Resume it with more memory, or start a new one with a smaller model, image size or batch."
        super().__init__(f"{what_happened} {advice}")


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known word, or lists the known words."""
    by_lower = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if nearest:
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {first_few(by_lower.values(), 30)}."


def first_few(items: Iterable[object], most: int = 5) -> str:
    """Return the first few items as text, with the number of the remaining ones."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
