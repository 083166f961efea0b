# ruff: noqa: E402
"""Extracting from a table of texts, and measuring from within a training loop."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest

import pmg_dask as pmg
from pmg_dask.report.samples import Samples
from pmg_dask.store.embeddings import Store
from tests.helpers import command, refused
from tests.models.helpers import need_torch, stored

torch = need_torch()

import transformers

from pmg_dask.models import Recorder

WORDS = "red green blue one two three , !".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A tiny BERT, without a head and with one."""
    folder = tmp_path_factory.mktemp("bert")
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(vocabulary)})
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        max_position_embeddings=12,
        id2label=dict(enumerate(WORDS[:3])),
        **sizes,
    )
    torch.manual_seed(0)
    for name, kind in ("plain", "BertModel"), ("head", "BertForSequenceClassification"):
        getattr(transformers, kind)(config).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return folder


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    labels = [WORDS[i % 3] for i in range(60)]
    texts = [
        " ".join([label] * 3 + list(rng.choice(WORDS[3:], i % 14)))
        for i, label in enumerate(labels)
    ]
    return pd.DataFrame({"text": texts, "label": labels, "split": ["train"] * 45 + ["test"] * 15})


def one_by_one(folder, kind, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    network = kind.from_pretrained(folder).eval()
    with torch.no_grad():
        return [
            network(**tokenizer(text, return_tensors="pt", truncation=True, max_length=12))
            for text in texts
        ]


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl"])
def test_texts_get_the_librarys_embeddings_and_keep_their_rows(models, table, tmp_path, ending):
    table.loc[50, "text"], file = "", tmp_path / f"t.{ending}"
    if ending == "jsonl":
        table.to_json(file, orient="records", lines=True)
    else:
        getattr(table, f"to_{ending}")(file, index=False)
    done = command(
        "extract",
        "--model",
        models / "plain",
        "--texts",
        file,
        "--fit",
        file.with_stem("none"),
        "--store",
        tmp_path / "s",
    )
    assert "no such file" in done.err
    done = command(
        "extract", "--model", models / "plain", "--texts", file, "--store", tmp_path / "s"
    )
    assert "1 row with no text or label" in done.err
    kept, found = table.drop(50).query("split == 'test'"), stored(tmp_path / "s", split="test")
    outputs = one_by_one(models / "plain", transformers.AutoModel, kept.text)
    expected = [each.last_hidden_state[0].mean(0) for each in outputs]
    np.testing.assert_allclose(found.embeddings, torch.stack(expected), atol=1e-5)
    assert found.labels.tolist() == kept.label.tolist()

    store, samples = Store(tmp_path / "s"), Samples(None, file, 2)
    run = store.run(found.axes)
    last = store.array(run, "rows").argmax()
    position = samples.position("test", 13, store.extras(run)["ids"][last])
    assert samples.shown[position] == {"text": table.text[59]}


def test_predictions_come_from_the_head_or_a_probe(models, table, tmp_path):
    for split, rows in table.groupby("split"):
        rows.rename(columns={"text": "what"}).drop(columns="split").to_csv(
            tmp_path / f"{split}.csv"
        )
    options = "--texts", f"{tmp_path}/test.csv:what", "--store", tmp_path / "s"
    assert command("extract", "--model", models / "head", *options).code == 0
    outputs = one_by_one(
        models / "head", transformers.AutoModelForSequenceClassification, table.text[45:]
    )
    expected = [WORDS[each.logits.argmax()] for each in outputs]
    assert stored(tmp_path / "s", model="head", split="test").predictions.tolist() == expected

    command("extract", "--model", models / "plain", *options, "--fit", f"{tmp_path}/train.csv:what")
    found = stored(tmp_path / "s", model="plain")
    assert (found.predictions == found.labels).mean() > 0.8

    common = "extract", "--model", models / "plain", "--store", tmp_path / "s"
    assert "test.csv:COLUMN" in refused(*common, "--texts", tmp_path / "test.csv")
    assert "either --images or --texts" in refused(*common)


def test_labels_follow_the_importers_rules(models, table, tmp_path):
    common = "extract", "--model", models / "plain", "--texts", tmp_path / "t.csv"
    table.assign(label=["Red", *table.label[1:]]).to_csv(tmp_path / "t.csv")
    assert "'Red'" in refused(*common, "--store", tmp_path / "s")
    table.assign(label=[-1, 1] * 30).to_csv(tmp_path / "t.csv")
    assert command(*common, "--store", tmp_path / "s").code == 0
    assert stored(tmp_path / "s", split="test").labels.tolist()[:2] == ["1", "-1"]
    table[:45].to_csv(tmp_path / "t.csv")
    assert "training split" in refused(*common, "--store", tmp_path / "s", "--split", "test")


def test_a_recorder_measures_and_logs(tmp_path):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 6))
    labels = torch.arange(300) % 6
    x = torch.randn(300, 8) + 9 * torch.eye(8)[labels.clamp(min=1)]  # 0 and 1 are alike
    logged, writer = [], mock.Mock(spec=["add_scalar", "add_text"])
    for epoch, log in enumerate([lambda *entry: logged.append(entry), writer]):
        recorded = Recorder(network, [(x, labels)], tmp_path / "s", log=log)(epoch)
    expected = pmg.analyze(network[:2](x), labels, network(x))
    assert recorded.scalars["tle"] == pytest.approx(expected.tle.mean().item(), 1e-4)
    assert recorded.scalars["worst_accuracy"] == expected.accuracy.min()
    assert set(recorded.weakest[:2]) == {0, 1}
    assert logged == [(recorded.scalars | {"weakest": ", ".join(map(str, recorded.weakest))}, 0)]
    writer.add_scalar.assert_any_call("pmg/purity", recorded.scalars["purity"], 1)
    assert writer.add_text.call_args.args[0] == "pmg/weakest"
