"""One run, and ways to import it and read it back."""

import numpy as np
import pandas as pd
import zarr

from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import embeddings_path
from tests.helpers import command, refused, small_run
from tests.models.helpers import stored

RUN = small_run(sizes=(40,) * 8)
X, LABELS, PREDICTIONS = RUN.values()
IDS = np.array([f"val/{i:04}.png" for i in np.random.default_rng(0).permutation(len(X))])
NAMES = np.array(["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"])
ACCURACY = [np.mean(PREDICTIONS[i == LABELS] == i) for i in range(8)]
LOGITS = np.random.default_rng(0).random((len(X), 8), "f4") + 2 * np.eye(8, dtype="f4")[PREDICTIONS]


def table(**columns):
    return pd.DataFrame(X.astype(float)).add_prefix("f").assign(**columns)


def receipt(*words):
    result = command("import", *words, "--store", "s")
    assert result.code == 0, result.err
    return result.err


def refusal(*words):
    return refused("import", *words, "--store", "s")


def runs():
    return Store("s").runs()


def extras(run, store="s"):
    """Read with Zarr alone, in the order in which the rows were given."""
    group = zarr.open_group(store, path=embeddings_path(run).rpartition("/")[0], mode="r")
    back = np.argsort(group["rows"][:])
    arrays = {name: array[:] for name, array in group[run.extras].arrays()}
    return {name: x if name == "column_names" else x[back] for name, x in arrays.items()}


def assert_is_the_run(rows=slice(None), names=None, predicted=True, **axes):
    found, names = stored("s", **axes), np.arange(8).astype(str) if names is None else names
    np.testing.assert_allclose(found.embeddings, X[rows], rtol=1e-6)
    assert found.labels.tolist() == names[LABELS[rows]].tolist()
    if predicted:
        assert found.predictions.tolist() == names[PREDICTIONS[rows]].tolist()
