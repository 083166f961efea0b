"""Finding a class among a model's outputs."""

from collections.abc import Iterable
from typing import Any

from pmg_dask._base.validation import unknown
from pmg_dask.parallax.oracle import ModelError


def position(label: Any, classes: Iterable[Any], class_names: Any = None) -> int:
    """Where `label` is among a model's `classes`. Numbered classes may have `class_names`."""
    known = [_text(name) for name in classes]
    if label is None:
        raise ModelError(f"the model has {len(known)} classes: say which one to check")
    wanted = _text(label)
    names = [] if class_names is None else [_text(name) for name in class_names]
    # A store tells classes that share a name apart by their numbers.
    numbers = {text: str(i) for i, name in enumerate(names) for text in (name, f"{name} ({i})")}
    if isinstance(label, str) and numbers.get(wanted) in known:
        if names.count(wanted) > 1:
            raise ModelError(f"several classes are named {wanted!r}: give its number")
        wanted = numbers[wanted]
    if wanted not in known:
        if not names and not wanted.isdecimal() and all(map(str.isdecimal, known)):
            raise ModelError(
                f"the model's classes are numbers, and {wanted!r} is a name: give class_names"
            )
        raise ModelError(str(unknown("class", wanted, names or known)))
    return known.index(wanted)


def _text(name: Any) -> str:
    if isinstance(name, bytes):
        return name.decode(errors="backslashreplace")
    return str(int(name)) if isinstance(name, float) and name.is_integer() else str(name)
