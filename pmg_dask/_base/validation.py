"""Checking settings, and saying in one line what is wrong with them."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from pmg_dask.errors import InputError


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the `known` ones."""
    known = list(known)
    close = difflib.get_close_matches(name.lower(), known, n=1)
    listed = ", ".join(known[:30]) + (", …" if len(known) > 30 else "")
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {listed}"
    return InputError(f"unknown {kind} {name!r}: {hint}")


def split_names(text: str) -> list[str]:
    """The names in `a, b`."""
    return [name.strip() for name in text.split(",") if name.strip()]


def _names(value: Any) -> Any:
    """Take `a,b`, a lone number or any iterable for a list of names."""
    if isinstance(value, str):
        value = split_names(value)
    return tuple(dict.fromkeys(map(str, value if isinstance(value, Iterable) else [value])))


Names = Annotated[tuple[str, ...], BeforeValidator(_names), Field(min_length=1)]


class Section(BaseModel):
    """A group of settings: frozen, with no unknown keys, and with a description for each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, Mapping) else ():
            if key not in cls.model_fields:
                raise unknown("setting", key, cls.model_fields)
        return given

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Validate, and put the first fault into one line."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            message = fault["msg"].removeprefix("Value error, ")
            raise InputError(f"setting {where}: {message}" if where else message) from error

    def changed(self, **settings: Any) -> Self:
        """A copy with other values, which are validated."""
        return self.parse(self.model_dump(exclude_unset=True) | settings)
