"""The answer of `pmg improve`: what to deploy, and the evidence for it."""

import io
import os
import zipfile
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from pmg_dask._base.files import write_whole
from pmg_dask.diagnosis.remedies import candidates  # noqa: F401  (their terms must be known)
from pmg_dask.diagnosis.remedies.adjusted import Adjusted
from pmg_dask.errors import InputError

NO_CHANGE = "no_change"
_FORMAT = 1
_TABLES = "table", "classes", "curve"


class Lack(StrEnum):
    """Why nothing could be fitted to the held-out rows."""

    ROWS = "too few independent rows"
    CLASSES = "no rows of some classes"


class Verdict(BaseModel, frozen=True):
    """How a remedy was chosen."""

    name: str
    objective: str
    budget: float  # in points
    judged_on: str | None  # the held-out split that the figures are of; without one, a forecast
    rows: int  # that the figures are of
    is_forecast: bool  # whether the training split alone made the choice
    lack: Lack | None
    floors: list[tuple[str, str, float]]  # each measure, class and least value
    keeps_floors: bool
    axes: dict[str, str] = {}


@dataclass(frozen=True, repr=False)
class Remedy:
    """The best candidate, which may be to change nothing. `improve` describes its tables."""

    verdict: Verdict
    adjusted: Adjusted
    table: pd.DataFrame
    classes: pd.DataFrame
    curve: pd.DataFrame

    def __repr__(self) -> str:
        return f"<Remedy {self.name}, for the objective {self.verdict.objective}>"

    @property
    def name(self) -> str:
        return self.verdict.name

    @property
    def outputs(self) -> list[str]:
        """The class of each column of the logits."""
        return self.classes["label"].tolist()

    @property
    def offsets(self) -> np.ndarray | None:
        """To add to the logits, if that is all that the remedy does."""
        return self.adjusted.offsets

    @property
    def head(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The weight and bias of a new linear head on the embeddings, if the remedy is one."""
        return self.adjusted.head

    @property
    def weights(self) -> np.ndarray | None:
        """A cross-entropy with these class weights learns logits shifted by the offsets."""
        if self.offsets is None:
            return None
        weights = np.exp(self.offsets - self.offsets.max())
        return weights / weights.mean()

    def apply(self, embeddings: Any, scores: Any) -> Any:
        """New logits for new rows, of the kind and on the device of `scores`, with no gradient.

        Give the scores in the form that the remedy was fitted to, such as probabilities.
        """
        return self.adjusted.apply(embeddings, scores)

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write a `.npz` file, which `load_remedy` reads without pickle."""
        arrays: dict[str, Any] = self.adjusted.arrays()
        arrays |= {"format": _FORMAT, "verdict": self.verdict.model_dump_json()}
        for table in _TABLES:
            for name, column in getattr(self, table).items():
                arrays[f"{table}.{name}"] = np.array(column.tolist())
        if self.offsets is not None:
            arrays["offsets"] = self.offsets
        if self.head:
            arrays["head_weight"], arrays["head_bias"] = self.head
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        write_whole(Path(file), buffer.getvalue())


def load_remedy(file: str | os.PathLike[str]) -> Remedy:
    """Read a remedy that ``pmg improve`` or `Remedy.save` wrote.

    Parameters
    ----------
    file : path
        The ``.npz`` file. It holds arrays alone, so reading it runs no code.

    Returns
    -------
    Remedy
        As `improve` returned it.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> labels = np.arange(600) % 3
    >>> x = 6 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(600, 3))
    >>> pmg.improve(x, labels, x).save("remedy.npz")
    >>> pmg.load_remedy("remedy.npz").apply(x, x).shape
    (600, 3)
    """
    try:
        with np.load(file) as opened:
            arrays = dict(opened)
        if arrays["format"] > _FORMAT:
            raise InputError(f"{file} is from a later release of pmg-dask: upgrade to read it")
        verdict = Verdict.model_validate_json(str(arrays["verdict"]))
        tables = [_table(arrays, f"{name}.") for name in _TABLES]
        return Remedy(verdict, Adjusted.from_arrays(arrays), *tables)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{file} is no remedy of `pmg improve`, or it is damaged") from error


def _table(arrays: dict[str, np.ndarray], prefix: str) -> pd.DataFrame:
    names = [name for name in arrays if name.startswith(prefix)]
    return pd.DataFrame({name.removeprefix(prefix): arrays[name] for name in names})
