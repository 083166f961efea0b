# ruff: noqa: E402
"""Extraction from Python, with any module and loader."""

import copy
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmg_dask as pmg
from tests.helpers import small_run
from tests.models.helpers import digests, need_torch, stored

torch = need_torch()

import timm
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from pmg_dask.models import Recorder, extract
from pmg_dask.models.batches import Inputs
from pmg_dask.models.feature_pooling import Wishes
from pmg_dask.models.layer_reader import LayerReader
from pmg_dask.models.output_classes import match_head
from pmg_dask.store.embeddings import Store


def loader(seed=0, **options):
    run = small_run(seed)
    x = run["embeddings"] + np.eye(12, dtype="f4")[run["labels"]] * 2
    return DataLoader(TensorDataset(torch.tensor(x), torch.tensor(run["labels"])), 64, **options)


def perceptron(outputs=6):
    torch.manual_seed(0)
    hidden = nn.Linear(12, 16), nn.ReLU(inplace=True), nn.BatchNorm1d(16), nn.Dropout()
    return nn.Sequential(*hidden, nn.Linear(16, outputs), nn.LogSoftmax(1))


def test_the_default_is_the_classifiers_input_and_its_predictions(tmp_path, device):
    network, batches = perceptron().to(device), loader()
    (run,) = extract(network, batches, tmp_path, model="m", class_names=list("abcdef"))
    assert network.training
    assert not any(module._forward_hooks for module in network.modules())
    x, labels = batches.dataset.tensors
    found, names = stored(tmp_path), np.array(list("abcdef"))
    with torch.no_grad():
        network.cpu().eval()
        np.testing.assert_allclose(found.embeddings, network[:4](x), atol=1e-5)
        assert list(found.predictions) == list(names[network(x).argmax(1)])
    assert list(found.labels) == list(names[labels])
    assert (run.axes, run.predictions) == ({"model": "m", "seed": "0"}, "head")
    assert run.accuracy == np.mean(found.predictions == found.labels)


def test_a_layer_is_read_before_the_next_overwrites_it(tmp_path):
    network, batches = perceptron(), loader()
    extract(network, batches, tmp_path, layers=["0", "output"])
    x = batches.dataset.tensors[0]
    with torch.no_grad():
        np.testing.assert_allclose(stored(tmp_path, layer="0").embeddings, network[0](x), atol=1e-5)
        output = network.eval()(x)
    np.testing.assert_allclose(stored(tmp_path, layer="output").embeddings, output, atol=1e-5)


def test_layers_are_ordered_as_in_the_network(tmp_path):
    layers = ["output", "penultimate", "1", "0"]
    extract(perceptron(), loader(), tmp_path, layers=layers)
    runs = sorted(Store(tmp_path).runs(), key=lambda run: run.depth)
    assert [run.axes["layer"] for run in runs] == layers[::-1]


def test_a_head_for_other_classes_predicts_nothing(tmp_path, capsys):
    (run,) = extract(perceptron(9), loader(), tmp_path)
    assert run.predictions is stored(tmp_path).predictions is None
    assert "none, as the model's head has 9 classes and the data has 6" in capsys.readouterr().err


def test_the_probe_is_scikit_learns_logistic_regression(tmp_path, device, monkeypatch):
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    monkeypatch.setattr("pmg_dask._base.spool._BLOCK_VALUES", 1024)
    network, fit = perceptron(9).to(device), loader(1)
    (run,) = extract(network, loader(), tmp_path, fit=fit, split="test")
    extract(network, fit, tmp_path, split="train")
    train, test = stored(tmp_path, split="train"), stored(tmp_path, split="test")
    oracle = make_pipeline(StandardScaler(), LogisticRegression(alpha=10, tol=1e-8, max_iter=1000))
    expected = oracle.fit(train.embeddings, train.labels).predict(test.embeddings)
    assert np.mean(test.predictions == expected) > 0.99
    assert run.predictions == "probe"
    assert run.accuracy > 0.35


@given(st.permutations(["tabby, tabby cat", "Great_Dane", "crane", "Crane, bird", "eel"]))
def test_a_head_is_matched_by_name_in_any_order(head):
    outputs, _ = match_head(5, head, ["great dane", "tabby-cat", "eel"])
    assert outputs[head.index("Great_Dane")] == "great dane"
    assert outputs[head.index("tabby, tabby cat")] == "tabby-cat"
    assert match_head(5, head, ["eel", "CRANE"])[0] is None
    assert match_head(5, head, ["tabby", "tabby cat"])[0] is None
    assert match_head(5, head, list("abcde"))[0] is None


@pytest.mark.parametrize(
    ("name", "options", "layer", "pooling", "reduce"),
    [
        ("test_resnet", {}, "layer2", "mean", lambda x: x.mean((2, 3))),
        ("test_resnet", {}, "layer2", "max", lambda x: x.amax((2, 3))),
        ("test_resnet", {}, "layer4", "flatten", lambda x: x.flatten(1)),
        ("test_vit", {"img_size": 64}, "blocks.1", "first", lambda x: x[:, 0]),
        ("test_vit", {"img_size": 64}, "blocks.1", "mean", lambda x: x.mean(1)),
        ("test_vit", {"img_size": 64}, "blocks.1", lambda x: x[:, 1], lambda x: x[:, 1]),
        (
            "swin_tiny_patch4_window7_224",
            {"img_size": 64, "embed_dim": 24, "depths": (1, 1)},
            "layers.0",
            "mean",
            lambda x: x.mean((1, 2)),
        ),
    ],
)
@torch.no_grad()
def test_pooling(name, options, layer, pooling, reduce):
    network, x, seen = timm.create_model(name, **options).eval(), torch.randn(3, 3, 64, 64), []
    network.get_submodule(layer).register_forward_hook(lambda *call: seen.append(call[2].clone()))
    inputs = Inputs(x, 3)
    features, logits = LayerReader(network, inputs, [layer, "penultimate"], Wishes(pooling))(inputs)
    torch.testing.assert_close(features[layer], reduce(seen[-1]))
    own = network.forward_head(network.forward_features(x), pre_logits=True)
    torch.testing.assert_close(features["penultimate"], own)
    torch.testing.assert_close(logits, network(x))


def test_audio_is_pooled_over_time(tmp_path):
    network = nn.Sequential(nn.Sequential(nn.Conv1d(1, 5, 9), nn.ReLU()))
    waves = torch.randn(4, 1, 100)
    extract(network, [(waves, ["yes", "no", "no", "yes"])], tmp_path, layers="0")
    np.testing.assert_allclose(stored(tmp_path).embeddings, network(waves).mean(2).detach(), 1e-5)


@pytest.mark.parametrize("pooling", ["mean", "max", "last"])
@torch.no_grad()
def test_padding_does_not_reach_a_texts_embedding(tmp_path, pooling):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 8, "vocab_size": 30}
    network = transformers.BertModel(transformers.BertConfig(**sizes)).eval()
    tokens, lengths = torch.randint(30, (3, 7)), [7, 2, 4]
    mask = (torch.arange(7) < torch.tensor(lengths)[:, None]).long()
    batch = {"input_ids": tokens, "attention_mask": mask, "labels": torch.tensor([0, 1, 0])}
    extract(network, [transformers.BatchEncoding(batch)], tmp_path, pooling=pooling)
    for row, found in enumerate(stored(tmp_path).embeddings):
        alone = network(tokens[None, row, : lengths[row]]).last_hidden_state[0]
        expected = {"mean": alone.mean(0), "max": alone.amax(0), "last": alone[-1]}[pooling]
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_recorder_stores_epochs_and_leaves_training_as_it_was(tmp_path):
    def train(recording):
        network, states = perceptron(), {}
        record = Recorder(network, loader(1), tmp_path, every=2, model="m", split="test")
        optimiser = torch.optim.SGD(network.parameters(), 0.1)
        for epoch in range(1, 6):
            for x, labels in loader(shuffle=True):
                optimiser.zero_grad()
                nn.functional.nll_loss(network(x), labels).backward()
                optimiser.step()
            if recording:
                record(epoch)
            states[epoch] = copy.deepcopy(network).eval()
        return states

    plain, recorded = train(False), train(True)
    torch.testing.assert_close(recorded[5].state_dict(), plain[5].state_dict(), rtol=0, atol=0)
    assert sorted(axes[-1] for axes in digests(tmp_path)) == ["2", "4"]
    expected = plain[4][:4](loader(1).dataset.tensors[0]).detach()
    np.testing.assert_allclose(stored(tmp_path, epoch="4").embeddings, expected, atol=1e-5)


def test_refusals_leave_the_store_as_it_was(tmp_path):
    network, batches = perceptron(), loader()
    assert extract(network, batches, tmp_path)[0].changed
    assert not extract(network, batches, tmp_path)[0].changed
    before, x = digests(tmp_path), torch.zeros(2, 12)
    for given_batches, options, words in [
        (loader(1), {}, "already has the run"),
        (batches, {"layers": "penultimat"}, "did you mean 'penultimate'"),
        (batches, {"pooling": "avg"}, "unknown pooling"),
        (batches, {"splt": "test"}, "did you mean 'split'"),
        (batches, {"class_names": ["a"]}, "labels run from 0 to 5"),
        (batches, {"fit": batches}, "other samples"),
        (batches, {"fit": [(x, [0, 1])], "use_head": False}, "no sample of the class '2'"),
        ([], {}, "no samples"),
        ([x], {}, "a batch must be"),
        ([(x, torch.eye(2))], {}, "one label for each sample"),
        ([(x * torch.nan, [0, 1])], {"model": "other"}, "nan in row 0"),
    ]:
        with pytest.raises(pmg.InputError, match=words):
            extract(network, given_batches, tmp_path, **options)
    assert digests(tmp_path) == before


PEAK = """
import resource, sys, torch
from pmg_dask.models import extract
for n in 300, 1000:
    batches = ((torch.rand(32, 4096), torch.arange(32) + i % 10 * 32) for i in range(n))
    extract(torch.nn.Identity(), batches, sys.argv[1], seed=n)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of resident memory")
def test_memory_does_not_grow_with_the_dataset(tmp_path):
    command = [sys.executable, "-c", PEAK, tmp_path / "store"]
    small, large = map(float, subprocess.check_output(command, text=True).split())
    assert large - small < 120  # MiB, for 350 MiB more of embeddings


def test_a_head_in_another_order_is_refused(tmp_path):
    head, order = nn.Linear(12, 6, bias=False), [2, 0, 5, 1, 3, 4]
    head.weight.data = torch.eye(12)[order]
    network = nn.Sequential(nn.Identity(), head)
    with pytest.raises(pmg.InputError, match="--head-classes"):
        extract(network, loader(), tmp_path)
    (run,) = extract(network, loader(), tmp_path, head_classes=list(map(str, order)))
    assert run.accuracy > 0.6
