"""The text of a label that has a value for each of several names: tags, or numeric targets.

A tag that is absent is left out. None stands for a value that is unknown.
"""

import json
from collections.abc import Mapping

Values = dict[str, float | None]


class NamedValues(str):
    """Marks such a text among labels as a source gives them, where any other text is the user's own."""


def values_label(values: Mapping[str, float | None]) -> NamedValues:
    return NamedValues(json.dumps(values, sort_keys=True, ensure_ascii=False))


def label_values(label: str) -> Values:
    return dict(json.loads(label))
