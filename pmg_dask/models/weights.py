"""Reading checkpoints without running anything that is in them."""

import argparse
import pickle
import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO, Any

import safetensors.torch
import torch
from torch import Tensor, nn

from pmg_dask._base.console import listed
from pmg_dask.errors import InputError
from pmg_dask.models.batches import tensors_in

_PREFERRED = (
    *("state_dict_ema", "model_ema"),  # as timm's loader prefers them
    *("state_dict", "model_state_dict", "model", "net"),
    "teacher",  # DINO's averaged network
)
_COMPILED = re.compile(r"(?<![^.])_orig_mod\.")


def file_and_key(given: Path) -> tuple[Path, str]:
    """The two parts of FILE:KEY."""
    name, _, key = given.name.rpartition(":")
    return (given.with_name(name), key) if name and not given.exists() else (given, "")


def read_checkpoint(file: Path | IO[bytes], name: object) -> dict[str, Any]:
    try:
        if isinstance(file, Path) and file.suffix.lower() == ".safetensors":
            return dict(safetensors.torch.load_file(file))
        with torch.serialization.safe_globals([argparse.Namespace]):  # timm saves its options
            content = torch.load(file, map_location="cpu", weights_only=True)
    except FileNotFoundError as error:
        raise InputError(f"{name}: no such file") from error
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        code = isinstance(error, pickle.UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
        if code:
            raise InputError(
                f"{name} holds a Python object ({code[1]}), which is unsafe to load: "
                "save the weights alone, with torch.save(model.state_dict(), FILE)"
            ) from error
        raise InputError(f"{name} is not a checkpoint of weights, or is damaged") from error
    if not isinstance(content, Mapping):
        raise InputError(f"{name} holds a {type(content).__name__}, not a state dict")
    return dict(content)


def weights_for(
    names: Collection[str], checkpoint: Mapping[str, Any], file: Path, key: str = ""
) -> tuple[dict[str, Tensor], str]:
    """The weights of the network whose own have these `names`, and where they were, in words.

    Training scripts nest them in mappings, and wrappers put prefixes before their names. Both
    are read as one dotted path, and the network is wherever most of its names are found.
    """
    tensors, holders = {}, {}
    for steps, x in tensors_in(checkpoint).items():
        path = _COMPILED.sub("", ".".join(map(str, steps)))
        tensors[path], holders[path] = x, steps[:-1]
    wanted, counts = set(names), Counter[str]()
    for path in tensors:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", path))]
        counts.update(path[:start] for start in starts if path[start:] in wanted)
    places = [place for place, count in counts.items() if 2 * count > len(wanted)]
    places = places or [place for place, _ in counts.most_common(1)]  # to say what does not fit
    chosen = [place for place in places if place.startswith(f"{key}.")] if key else places
    if key and not chosen:
        raise InputError(f"{file} has no such weights under {key!r}, but under {_listed(places)}")
    for preferred in _PREFERRED:
        chosen = [place for place in chosen if place.startswith(f"{preferred}.")] or chosen
    if len(chosen) > 1:
        raise InputError(
            f"{file} has weights under {_listed(chosen)}: choose, as in "
            f"--checkpoint {file}:{chosen[0].rstrip('.')}"
        )
    prefix = chosen[0] if chosen else ""
    state = {path.removeprefix(prefix): x for path, x in tensors.items() if path.startswith(prefix)}

    source = f"{file}, under {_listed([prefix])}" if prefix else str(file)
    if "ema" in re.split("[._]", prefix):
        source += ", the EMA weights"
    if others := [place for place in places if place != prefix]:
        source += f", and not {_listed(others)}"
    own = {holders[prefix + name] for name in state}
    beside = [path for path, holder in holders.items() if holder in own]
    if left := [path for path in beside if not path.startswith((prefix, *places))]:
        source += f"; left out: {listed(left)}"
    return state, source


def _listed(prefixes: list[str]) -> str:
    return listed(prefix.rstrip(".") for prefix in prefixes)


def fill(network: nn.Module, state: Mapping[str, Tensor], file: Path, name: str) -> None:
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        fault = str(error).splitlines()[1].strip()
        fault = fault if len(fault) < 160 else f"{fault[:160]}…"
        raise InputError(f"{file} does not fit {name}: {fault}") from error
