"""Models from the Hugging Face Hub, or from a folder laid out like one of its repositories."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pmg_dask.errors import InputError, PmgError
from pmg_dask.models.libraries import has_towers


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except PmgError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        raise InputError(
            f"cannot load the model {name!r} ({cause}): check its name on huggingface.co, "
            "run `hf auth login` if it is gated, or give a folder that `hf download` filled"
        ) from error


def file_of(name: str, file: str) -> Path | None:
    """A file of a model's folder or repository, if it has that file."""
    from huggingface_hub import errors, hf_hub_download

    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    try:
        return Path(hf_hub_download(name, file))
    except errors.EntryNotFoundError:
        return None


def has_head(config: Any, task: str) -> bool:
    return any(task in each for each in config.architectures or ())


def with_weights(name: str, config: Any, task: str) -> Any:
    """A transformers model in float32, with its head for the task or its projection, if any."""
    import transformers

    kind = getattr(transformers, f"AutoModel{task}" if has_head(config, task) else "AutoModel")
    for saved in config.architectures or ():  # those that the Auto classes would cut short
        if saved.endswith(("WithProjection", "WithTeacher", "EncoderModel")):
            kind = getattr(transformers, saved, kind)
    network, report = kind.from_pretrained(
        name, output_loading_info=True, weights_only=True, trust_remote_code=False, dtype="float32"
    )
    # transformers fills missing weights with random numbers, and only warns.
    for key in report["missing_keys"]:
        if not key.startswith("pooler."):
            raise InputError(f"{name} has no weights for {key}")
        network.pooler = None
    if has_towers(network):
        for_images = "Image" in task
        network.forward = network.get_image_features if for_images else network.get_text_features
    return network
