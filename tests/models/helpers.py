from types import SimpleNamespace

import numpy as np
import pytest
import zarr

from pmg_dask.store.embeddings import Store, embeddings_path


def need_torch():
    """Skip the calling module without the extra, and return torch."""
    for module in "timm", "torchvision", "torch":
        found = pytest.importorskip(module, reason="the torch extra is not installed")
    return found


def stored(store, **axes):
    """The one run with these axes, read with Zarr alone, in the order in which it was given."""
    (run,) = [r for r in Store(store).runs() if axes.items() <= r.axes.items()]
    group = zarr.open_group(store, path=embeddings_path(run).rpartition("/")[0], mode="r")
    back, names = np.argsort(group["rows"][:]), np.array(group.attrs["class_names"])
    return SimpleNamespace(
        axes=run.axes,
        embeddings=group["embeddings"][:][back],
        labels=names[group["labels"][:][back]],
        predictions=names[group["predictions"][:][back]] if "predictions" in group else None,
    )


def extracted(network, inputs, store, labels=(0, 1, 0, 1), **options):
    """The one run of a single batch, with its embeddings."""
    from pmg_dask.models import extract

    options = {"trust_predictions": True, "replace": True, "progress": False} | options
    (run,) = extract(network, [(inputs, list(labels))], store, **options)
    return SimpleNamespace(**vars(run), embeddings=stored(store, **run.axes).embeddings)


def digests(store):
    return {tuple(run.axes.values()): run.digest for run in Store(store).runs()}


def from_hub(name):
    """Skip where a model is neither cached nor within reach."""
    from huggingface_hub import hf_hub_download

    try:
        for file in "config.json", "model.safetensors":
            hf_hub_download(name, file)
    except Exception as error:
        pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")
    return name
