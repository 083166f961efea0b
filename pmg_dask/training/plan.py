"""A study's trainings: what each one is, where its files are, and whether it is done."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pmg_dask._base.axes import describe
from pmg_dask._base.files import Folder
from pmg_dask.errors import InputError
from pmg_dask.store.embeddings import Store
from pmg_dask.training.settings import Data, ModelSettings


@dataclass(frozen=True)
class Training:
    """One model, trained on one dataset from one seed. It is small enough to send to a worker."""

    dataset: str
    name: str
    seed: int
    data: Data
    fingerprint: str  # of the dataset's images
    image_bytes: int
    model: ModelSettings
    store: str
    checkpoints: str
    checkpoint_seconds: float
    replace: bool

    @property
    def axes(self) -> dict[str, Any]:
        return {"dataset": self.dataset, "model": self.name, "seed": str(self.seed)}

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that decides the result. The store's record of it is named "recipe"."""
        data = self.data.model_dump(mode="json", exclude={"path", "download"})
        unset = set() if self.model.class_weights else {"class_weights"}  # as older records are
        model = self.model.model_dump(mode="json", exclude=unset)
        return {"images": self.fingerprint, **data, **model}

    @property
    def weights(self) -> str:
        return f"{self._named(self.axes | self.identity)}.pt"

    @property
    def checkpoint(self) -> str:
        return f"{self._named(self.axes | self.identity)}.resume"

    def record(self) -> dict[str, Any] | None:
        """How the store's runs in this place were trained, if a study put them there."""
        try:
            return dict(json.loads(Folder(self.store).read(self._record) or ""))
        except ValueError:  # there is none, or it is damaged
            return None

    def forget(self) -> None:
        """The record of runs that are about to be replaced must not outlive an interruption."""
        Folder(self.store).remove(self._record)

    def finish(self, outcome: dict[str, Any]) -> dict[str, Any]:
        record = self.axes | {"recipe": self.identity, "weights": self.weights} | outcome
        Folder(self.store).write(self._record, json.dumps(record, indent=1).encode())
        Folder(self.checkpoints).remove(self.checkpoint)
        return record

    @property
    def _record(self) -> str:
        return f"trainings/{self._named(self.axes)}.json"

    def _named(self, fields: dict[str, Any]) -> str:
        readable = re.sub("[^A-Za-z0-9_]+", "-", "-".join(self.axes.values()))[:80].strip("-")
        text = json.dumps(fields, sort_keys=True)
        return f"{readable}-{hashlib.sha256(text.encode()).hexdigest()[:10]}"


def outstanding(trainings: Sequence[Training]) -> list[Training]:
    """Those that the store lacks. Refuses any that would overwrite other runs unasked."""
    store = Store(trainings[0].store)
    runs = [] if store.folder.is_blank() else store.runs()
    stored = {tuple(run.axes.items()) for run in runs}
    resumable = set(Folder(trainings[0].checkpoints).names())
    left = []
    for training in trainings:
        axes = tuple(training.axes.items())
        present = [(*axes, ("split", split)) in stored for split in ("train", "test")]
        record, wanted = training.record() if any(present) else None, training.identity
        made = record["recipe"] if record else {}
        changed = [key for key in wanted | made if record and made.get(key) != wanted.get(key)]
        if record and not changed and all(present):
            continue
        foreign = any(present) and not record and training.checkpoint not in resumable
        if (changed or foreign) and not training.replace:
            origin = f"trained with other {', '.join(changed)}" if changed else "not from a study"
            raise InputError(
                f"the store already has {describe(training.axes)}, {origin}: "
                "give the model another name, or pass --replace"
            )
        left.append(training)
    return left
