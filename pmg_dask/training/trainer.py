"""One training: from a checkpoint, if there is one, to embeddings in the store."""

import io
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor
from torch.nn import functional

from pmg_dask._base.files import Folder
from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError
from pmg_dask.models.batches import Inputs
from pmg_dask.models.conditions import evaluating
from pmg_dask.models.extraction import extract
from pmg_dask.models.layer_reader import LayerReader
from pmg_dask.models.layers import PENULTIMATE
from pmg_dask.models.networks import Blueprint
from pmg_dask.models.penalty import GeometricPenalty
from pmg_dask.models.weights import read_checkpoint
from pmg_dask.training.batches import steps_per_epoch, training_batches
from pmg_dask.training.datasets import Decoded, decode
from pmg_dask.training.plan import Training

_ONE_AT_A_TIME = threading.Lock()  # torch's random numbers and switches belong to the process


def train(training: Training, device: str, report: Callable[[float, str], None]) -> dict[str, Any]:
    """Train, store both splits, and return the record. `report` hears of epochs and the loss."""
    try:
        with _ONE_AT_A_TIME, _configured(training, torch.device(device)):
            report(0, "loading")
            data = decode(training.data, training.fingerprint)
            return _Trainer(training, data, torch.device(device)).run(report)
    except torch.OutOfMemoryError as error:
        raise InputError("the GPU is out of memory: lower batch_size or image_size") from error
    except RuntimeError as error:
        if "does not have a deterministic implementation" not in str(error):
            raise
        operation = str(error).split()[0]
        raise InputError(f"{operation} cannot be reproduced: set deterministic = false") from error


def blueprint_of(training: Training, data: Decoded) -> Blueprint:
    model, size = training.model, training.data.size
    own = timm.get_pretrained_cfg(model.architecture) if model.pretrained else None
    return Blueprint(
        architecture=model.architecture,
        options=model.options,
        pretrained=model.pretrained,
        classes=tuple(data.classes),
        image_size=size,
        input_size=model.input_size or (own.input_size[-1] if own else size),
        mean=own.mean if own else data.mean,
        std=own.std if own else data.std,
    )


def learning_rate(peak: float, warmup: float, step: int, steps: int) -> float:
    """A straight rise over the share `warmup` of the steps, then half a cosine down to zero."""
    rising = round(warmup * steps)
    if step < rising:
        return peak * (step + 1) / rising
    return peak * (1 + math.cos(math.pi * (step - rising) / (steps - rising))) / 2


class _Trainer:
    def __init__(self, training: Training, data: Decoded, device: torch.device) -> None:
        self.training, self.settings, self.device = training, training.model, device
        self.folder = Folder(training.checkpoints)
        self.images = {name: torch.from_numpy(x).to(device) for name, x in data.images.items()}
        self.labels = {name: torch.from_numpy(y).to(device) for name, y in data.labels.items()}
        self.blueprint = blueprint_of(training, data)
        self._seed(0)
        network: Any = self.blueprint.build(download=self.settings.pretrained)
        self.network = network.to(device, memory_format=torch.channels_last)
        self.optimiser = torch.optim.SGD(
            self.network.parameters(),
            self.settings.learning_rate,
            self.settings.momentum,
            weight_decay=self.settings.weight_decay,
        )
        self.half = _half_precision(self.settings.precision, device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.half == torch.float16)
        self.parts = {"model": self.network, "optimiser": self.optimiser, "scaler": self.scaler}
        self.class_weights = self._class_weights(data.classes)
        self.penalty = None
        self.reader, width = self._layer_reader()
        if penalty := self.settings.penalty:
            self.penalty = GeometricPenalty(len(data.classes), width, **dict(penalty)).to(device)
            self.parts["penalty"] = self.penalty
        self.history: list[dict[str, float]] = []

    def run(self, report: Callable[[float, str], None]) -> dict[str, Any]:
        resumed = self._resume()
        saved = time.monotonic()
        while len(self.history) < self.settings.epochs:
            self.history.append(self._epoch(report))
            last = len(self.history) == self.settings.epochs
            if last or time.monotonic() - saved >= self.training.checkpoint_seconds:
                states = {name: part.state_dict() for name, part in self.parts.items()}
                self._save(self.training.checkpoint, states | {"history": self.history})
                saved = time.monotonic()
        report(self.settings.epochs, "storing")
        blueprint = self.blueprint.model_dump(mode="json")
        self._save(
            self.training.weights, {"model": self.network.state_dict(), "blueprint": blueprint}
        )
        if self.training.replace:
            self.training.forget()
        record = {f"{split}_accuracy": self._store(split) for split in self.images}
        on_gpu = self.device.type == "cuda"
        return self.training.finish(
            record
            | {
                "device": torch.cuda.get_device_name(self.device) if on_gpu else "CPU",
                "precision": str(self.half or torch.float32).removeprefix("torch."),
                "versions": {"torch": str(torch.__version__), "timm": timm.__version__},
                "resumed_after": resumed,
                "history": self.history,
            }
        )

    def _epoch(self, report: Callable[[float, str], None]) -> dict[str, float]:
        settings, data, epoch = self.settings, self.training.data, len(self.history)
        images, labels = self.images["train"], self.labels["train"]
        steps = steps_per_epoch(len(images), settings.batch_size)
        note = f"loss {self.history[-1]['loss']:.3f}" if self.history else ""
        self._seed(epoch + 1)
        self.network.train()
        totals = torch.zeros(2, device=self.device)
        batches = training_batches(images, labels, settings.batch_size, data.shift, data.flip)
        for step, batch in enumerate(batches, epoch * steps):
            report(step / steps, note)
            rate = learning_rate(
                settings.learning_rate, settings.warmup, step, steps * settings.epochs
            )
            self.optimiser.param_groups[0]["lr"] = rate
            totals += self._step(*batch)
        loss, penalty = (totals / steps).tolist()
        if not math.isfinite(loss + penalty):
            raise InputError(
                f"the loss is not finite in epoch {epoch + 1}: lower learning_rate or set clip_norm"
            )
        return {"loss": loss, "penalty": penalty}

    def _step(self, images: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
            features, logits = self.reader(Inputs(self.blueprint.prepare(images), len(images)))
        if logits is None:
            raise InputError(f"{self.settings.architecture} has no classifier to train")
        loss = functional.cross_entropy(logits.float(), labels, self.class_weights)
        penalty = torch.zeros_like(loss)
        if self.penalty:
            penalty = self.penalty(features[PENULTIMATE], labels)
        self.optimiser.zero_grad()
        self.scaler.scale(loss + penalty).backward()
        if self.settings.clip_norm:
            self.scaler.unscale_(self.optimiser)
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), self.settings.clip_norm)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        return torch.stack([loss, penalty]).detach()

    def _class_weights(self, classes: Sequence[str]) -> Tensor | None:
        if not (given := self.settings.class_weights):
            return None
        # In CSV, a name that a spreadsheet would run has an apostrophe before it.
        weights = {
            name if name in classes else name.removeprefix("'"): x for name, x in given.items()
        }
        for name in weights.keys() - set(classes):
            raise unknown("class in class_weights", name, classes)
        return torch.tensor([weights.get(name, 1.0) for name in classes], device=self.device)

    def _layer_reader(self) -> tuple[LayerReader, int]:
        """The way to the embeddings, and their width. It shows if the images fit the network."""
        images = self.blueprint.prepare(self.images["train"][:2])
        inputs = Inputs(images, len(images))
        try:
            with evaluating(self.network, self.device), torch.no_grad():
                reader = LayerReader(self.network, inputs, classes=len(self.blueprint.classes))
                features, _ = reader(inputs)
        except (RuntimeError, AssertionError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(
                f"{self.settings.architecture} fails on images of {self.blueprint.input_size} "
                f"pixels ({cause}): set its input_size"
            ) from error
        return reader, int(features[PENULTIMATE].shape[1])

    def _store(self, split: str) -> float | None:
        """Embed a split without augmentation, in float32: half precision would blur distances."""
        images, labels = (
            each[split].split(self.settings.batch_size) for each in (self.images, self.labels)
        )
        (run,) = extract(
            self.network,
            zip(map(self.blueprint.prepare, images), labels, strict=True),
            self.training.store,
            class_names=self.blueprint.classes,
            replace=self.training.replace,
            trust_predictions=True,
            progress=False,
            split=split,
            **self.training.axes,
        )
        return run.accuracy

    def _seed(self, stage: int) -> None:
        """Every epoch has random numbers of its own, so a checkpoint needs no generator's state."""
        torch.manual_seed(
            int(np.random.SeedSequence([self.training.seed, stage]).generate_state(1)[0])
        )

    def _save(self, name: str, content: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save(content, buffer)
        self.folder.write(name, buffer.getvalue())

    def _resume(self) -> int:
        if (saved := self.folder.read(self.training.checkpoint)) is not None:
            name = f"{self.folder.url}/{self.training.checkpoint}"
            try:
                checkpoint = read_checkpoint(io.BytesIO(saved), name)
            except InputError as error:
                raise InputError(f"{error}: delete it to train from the start") from error
            self.history = checkpoint["history"]
            for name, part in self.parts.items():
                if checkpoint[name]:  # the scaler has no state where float16 was not in use
                    part.load_state_dict(checkpoint[name])
        return len(self.history)


def _half_precision(precision: str, device: torch.device) -> torch.dtype | None:
    if precision == "float32" or device.type != "cuda":
        return None
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if precision == "mixed" and native else torch.float16


@contextmanager
def _configured(training: Training, device: torch.device) -> Iterator[None]:
    """Fix what results depend on, and leave the process as it was."""
    settings, gpus = training.model, [device] if device.type == "cuda" else []
    threads, strict = torch.get_num_threads(), torch.are_deterministic_algorithms_enabled()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    switches: Any = torch.utils.deterministic
    filling, tuning = switches.fill_uninitialized_memory, torch.backends.cudnn.benchmark
    try:
        torch.set_num_threads(settings.threads)
        torch.use_deterministic_algorithms(settings.deterministic)
        switches.fill_uninitialized_memory = False
        torch.backends.cudnn.benchmark = not settings.deterministic
        with torch.cuda.device(device if gpus else -1), torch.random.fork_rng(gpus):
            yield
    finally:
        torch.set_num_threads(threads)
        torch.use_deterministic_algorithms(strict)
        switches.fill_uninitialized_memory, torch.backends.cudnn.benchmark = filling, tuning
        torch.cuda.empty_cache()
