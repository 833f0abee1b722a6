"""The base class of each group of settings. It is frozen and typed, and accepts usual spellings."""

import os
import re
import reprlib
import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from thawtune.spaces.errors import InputError, suggest


def normalize_word(value: Any) -> Any:
    return value.strip().lower().replace("-", "_").replace(" ", "_") if isinstance(value, str) else value


def normalize_unicode(text: str) -> str:
    """Join each accent to its letter. A Mac stores the two apart in file names."""
    return unicodedata.normalize("NFC", text)


def as_list(given: Any, list_types: Any = list | tuple) -> list[Any]:
    """Return a list for an argument that may be one value, several values or None."""
    if given is None:
        return []
    if isinstance(given, list_types) and not isinstance(given, str | Mapping):
        return list(given)
    return [given]


def _word(value: Any) -> Any:
    return "none" if value is None else normalize_word(value)


def _null(value: Any) -> Any:
    return None if normalize_word(value) in ("none", "null", "") else value


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if isinstance(value, str) and re.fullmatch(r"\s*-?\d+,\d+\s*", value):
        raise ValueError("write decimals with a point, and a list in [brackets]")
    return value


def _text(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        raise ValueError("reads as a number; put it in quotes")
    return value


Word = BeforeValidator(_word)
Nullable = BeforeValidator(_null)
Whole = Annotated[int, BeforeValidator(_number)]
Real = Annotated[float, BeforeValidator(_number), Field(allow_inf_nan=False)]
Text = Annotated[str, BeforeValidator(_text)]


def normalize_keys(values: Mapping[Any, Any], prefix: str) -> dict[str, Any]:
    """Return `values` with its keys in lower case and with underscores between words."""
    plain: dict[str, Any] = {}
    for key, value in values.items():
        name = normalize_word(str(key))
        if name in plain:
            raise InputError(f"{prefix}{name}: this key is given twice. Keep one.")
        plain[name] = value
    return plain


def as_input_error(error: ValidationError, field: str) -> InputError:
    """Turn pydantic's first error into one sentence about `field`."""
    first = error.errors()[0]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return cause
    field += "".join(str(part) for part in first["loc"][:1])
    if first["type"] == "missing":
        return InputError(f"{field}: this key is required.")
    if first["type"] == "model_type":
        return InputError(f"{field}: must hold `key: value` settings; got {reprlib.repr(first['input'])}.")
    rule = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return InputError(f"{field}: {rule}; got {reprlib.repr(first['input'])}.")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
    prefix: ClassVar[str] = ""

    def __init__(self, /, **values: Any) -> None:
        values = normalize_keys(values, self.prefix)
        for key in values:
            if key not in type(self).model_fields:
                raise InputError(f"{self.prefix}{key}: unknown key. {self._advice(key)}")
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise as_input_error(error, self.prefix) from None

    @classmethod
    def _advice(cls, key: str) -> str:
        return suggest(key, cls.model_fields)
