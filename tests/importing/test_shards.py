"""Several files that make one run."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.importing.helpers import (
    IDS,
    LABELS,
    LOGITS,
    NAMES,
    PREDICTIONS,
    RUN,
    X,
    assert_is_the_run,
    extras,
    receipt,
    refusal,
    runs,
    table,
)

pytestmark = pytest.mark.usefixtures("here")
PARTS = np.array_split(np.arange(len(X)), 12)  # so that 10 sorts before 2 as text


def files(pattern):
    return sorted(Path().glob(pattern))


def save_parts(name, parts=PARTS, first=0):
    for i, rows in enumerate(parts, first):
        np.savez(name.format(i), x=X[rows], y=LABELS[rows], logits=LOGITS[rows], ids=IDS[rows])


@pytest.mark.parametrize(
    "name", ["m_rank{}", "m_gpu{}", "m.part-{:03}", "m-{:05}-of-00012", "shard{}_m"]
)
def test_numbered_files(name):
    save_parts(name + ".npz")
    assert "(12 shards): imported as model=m seed=0" in receipt(*files("*.npz"))
    assert_is_the_run()
    assert extras(runs()[0])["ids"].tolist() == IDS.tolist()
    assert extras(runs()[0])["top_logits"][:, 0].tolist() == LOGITS.max(axis=1).tolist()


def test_ranks_of_torch():
    torch = pytest.importorskip("torch")
    for i, rows in enumerate(PARTS):
        torch.save({key: torch.tensor(x[rows]) for key, x in RUN.items()}, f"emb_rank{i}.pt")
    receipt(*files("*.pt"), "--model", "vit", "--seed", 0)
    assert_is_the_run()


def test_the_pattern_names_the_shards():
    for seed in 0, 1:
        save_parts(f"vit_{seed}_{{}}.npz")
    receipt(*files("*.npz"), "--pattern", "{model}_{seed}_{shard}.npz")
    for seed in "01":
        assert_is_the_run(model="vit", seed=seed)


@pytest.mark.parametrize("name", ["fold{}-of-2.npz", "m_part{}.npz"])
def test_the_pattern_can_take_the_number_for_an_axis(name):
    for seed in 1, 2:
        np.savez(name.format(seed), **RUN)
    receipt(*files("*.npz"), "--pattern", name.format("{seed}"))
    for seed in "12":
        assert_is_the_run(seed=seed)


def test_ranks_that_are_no_shards():
    for rank in 4, 8:
        np.savez(f"lora_rank{rank}.npz", **RUN)
    receipt(*files("*.npz"))
    assert [run.axes["model"] for run in runs()] == ["lora_rank4", "lora_rank8"]


@pytest.mark.parametrize(("name", "lost"), [("m_rank{}.npz", 5), ("m-{}-of-12.npz", 11)])
def test_a_missing_shard_is_refused(name, lost):
    save_parts(name)
    Path(name.format(lost)).unlink()
    assert f"shards '{lost}' are missing" in refusal(*files("*.npz"))


def test_shards_must_be_alike():
    save_parts("m_rank{}.npz")
    np.savez("m_rank3.npz", x=X[:, :5], y=LABELS, logits=LOGITS)
    assert "m_rank3.npz differ in their number of features" in refusal(*files("*.npz"))


def test_rows_that_a_sampler_repeats_count_once():
    padded = np.arange(len(X) + 4) % len(X)
    save_parts("m_rank{}.npz", [padded[rank::6] for rank in range(6)])
    assert "left out: 4 repeated rows" in receipt(*files("*.npz"))
    assert runs()[0].sizes == [40] * 8


def test_ids_that_start_again_in_each_shard_are_no_repeats():
    for i, rows in enumerate(PARTS):
        np.savez(f"m_rank{i}.npz", **{k: x[rows] for k, x in RUN.items()}, idx=np.arange(len(rows)))
    receipt(*files("*.npz"))
    assert_is_the_run()


@pytest.mark.parametrize("name", ["part-{:05}-a1b2.snappy.parquet", "{}.parquet", "part{}.csv"])
def test_a_folder_of_tables(name):
    Path("m").mkdir()
    Path("m/_SUCCESS").touch()
    whole = table(label=LABELS, pred=PREDICTIONS)
    for i, rows in enumerate([[], *PARTS]):
        getattr(whole.iloc[rows], f"to_{name.rpartition('.')[2]}")("m/" + name.format(i))
    receipt("m")
    assert_is_the_run()


def test_a_folder_that_is_partitioned_by_seed():
    both = pd.concat([table(label=LABELS, pred=PREDICTIONS, seed=seed) for seed in (3, 4)])
    both.to_parquet("m", partition_cols=["seed"], index=False)
    receipt("m")
    for seed in "34":
        assert_is_the_run(seed=seed)


@pytest.mark.parametrize("labels", ["whole", "parts"])
def test_a_folder_of_npy_parts(labels):
    Path("m").mkdir()
    for i, rows in enumerate(PARTS):
        np.save(f"m/embeddings_{i}.npy", X[rows])
        if labels == "parts":
            np.save(f"m/labels_{i}.npy", LABELS[rows])
    if labels == "whole":
        np.save("m/labels.npy", LABELS)
    receipt("m")
    assert_is_the_run(predicted=False)


def test_a_file_of_labels_for_each_shard():
    for i, rows in enumerate(PARTS):
        np.save(f"m_part{i}.npy", X[rows])
        np.savetxt(f"truth-{i}.txt", LABELS[rows])
    receipt(*files("m_*"), "--labels", "truth-{shard}.txt")
    assert_is_the_run(predicted=False)


def test_a_saved_hugging_face_dataset_with_splits():
    info = {"features": {"label": {"names": NAMES.tolist(), "_type": "ClassLabel"}}}
    halves = dict(zip(["train", "test"], np.array_split(np.arange(len(X)), 2), strict=True))
    for split, half in halves.items():
        Path("m", split).mkdir(parents=True)
        Path("m", split, "dataset_info.json").write_text(json.dumps(info))
        for i, rows in enumerate(np.array_split(half, 2)):
            columns = {"embedding": list(X[rows]), "label": LABELS[rows]}
            part = pa.table(columns, metadata={"huggingface": json.dumps({"info": info})})
            with pa.ipc.new_stream(f"m/{split}/data-0000{i}-of-00002.arrow", part.schema) as file:
                file.write(part)
    receipt("m")
    for split, half in halves.items():
        assert_is_the_run(half, NAMES, predicted=False, split=split)


def test_shards_stream():
    Path("m").mkdir()
    rng = np.random.default_rng(0)
    for i in range(20):
        rows = {"x": list(rng.random((3000, 1024), "f4")), "y": rng.integers(0, 50, 3000)}
        pd.DataFrame(rows).to_parquet(f"m/{i}.parquet", use_dictionary=False, compression=None)
    tracemalloc.start()
    assert "60,000 rows × 1,024 features" in receipt("m")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60_000 * 1024 * 4 / 2
