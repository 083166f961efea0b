"""Reading checkpoints without running anything that is in them."""

from __future__ import annotations

import argparse
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import safetensors.torch
import torch
from torch import Tensor

from pmg_dask.errors import InputError

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net")
_PREFIXES = ("_orig_mod.", "module.", "model.", "net.")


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


def state_of(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """The weights, out of what training scripts, DataParallel and torch.compile wrap them in."""
    inner = next((key for key in _WRAPPERS if isinstance(checkpoint.get(key), Mapping)), None)
    state = checkpoint[inner] if inner else checkpoint
    state = {str(key): value for key, value in state.items() if isinstance(value, Tensor)}
    while state and (shared := [p for p in _PREFIXES if all(k.startswith(p) for k in state)]):
        state = {key.removeprefix(shared[0]): value for key, value in state.items()}
    return state
