"""Class names that differ only in how they were typed."""

import re
import unicodedata
from collections.abc import Sequence

from pmg_dask._base.console import counted
from pmg_dask.errors import OptionError


def loosely(name: str) -> str:
    """A name, whatever its letter case, its Unicode form, and what stands between its words."""
    name = unicodedata.normalize("NFKC", name).strip().rstrip(".")
    return re.sub(r"(?<=\S)[\s_-]+", " ", name).strip().casefold()


def refuse_strays(names: Sequence[str], sizes: Sequence[int]) -> None:
    """A rare spelling of a class would be a class of its own, or a wrong prediction.

    `sizes` has the labelled rows of each name. Single letters differ by case, as in EMNIST.
    """
    commonest: dict[str, tuple[str, int]] = {}
    for name, size in sorted(zip(names, sizes, strict=True), key=lambda pair: -pair[1]):
        usual, its_size = commonest.setdefault(loosely(name), (name, size))
        if usual != name and len(loosely(name)) > 1 and 5 * size < its_size:
            where = f"labels {counted(size, 'row')}" if size else "is predicted"
            raise OptionError(
                f"{name!a} {where}, and seems to be {usual!a} spelt otherwise: mend it. If it is "
                "a class of its own, number the classes and give --class-names (class_names=)"
            )
