"""Matches the names in labelled data with those of a model's outputs."""

from collections import defaultdict
from collections.abc import Collection

from thawtune.spaces.errors import InputError, first_few, suggest
from thawtune.spaces.section import normalize_unicode, normalize_word


def loose_name(name: str) -> str:
    """Return a name without its letter case, separators and leading zeros."""
    if name.isdecimal():
        return name.lstrip("0")
    return str(normalize_word(normalize_unicode(name).casefold()))


def matched_names(names: Collection[str], outputs: list[str], noun: str) -> dict[str, int]:
    """Return the output for each name that the model has. Its spelling may differ, unless ambiguously."""
    exact = {name: index for index, name in enumerate(outputs)}
    similar = defaultdict(list)
    for index, name in enumerate(outputs):
        similar[loose_name(name)].append(index)
    matches = {}
    for name in sorted(names):
        matches[name] = [exact[name]] if name in exact else similar[loose_name(name)]
    ambiguous = [name for name, indexes in matches.items() if len(indexes) > 1]
    if ambiguous or not any(matches.values()):
        unknown = ambiguous or list(matches)
        hint = suggest(unknown[0], outputs)
        if all(map(str.isdecimal, names)) and not any(map(str.isdecimal, outputs)):
            hint = "If the labels are indexes, list their names in order under data.classes."
        raise InputError(f"data: the model has no {noun} called {first_few(map(repr, unknown))}. {hint}")
    return {name: indexes[0] for name, indexes in matches.items() if indexes}
