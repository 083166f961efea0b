# ruff: noqa: E402
"""Models of timm, torchvision and transformers give their library's own features.

This is a sample. `python -m benchmarks.families` goes through every family.
"""

import numpy as np
import pytest

import pmg_dask as pmg
from tests.models.helpers import extracted, need_torch, stored

torch = need_torch()

import timm
import torchvision
from torch import nn

from pmg_dask.models import extract
from tests.models import zoo

SMALL_VIT = {"img_size": 32, "depth": 1, "embed_dim": 24}
SMALL_SWIN = {"img_size": 32, "embed_dim": 12, "depths": (1, 1), "window_size": 2}


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("crossvit_tiny_240", {"embed_dim": [12, 24], "depth": [[1, 1, 0]]}),
        ("deit_tiny_distilled_patch16_224", SMALL_VIT),
        ("pit_ti_distilled_224", {"img_size": 48, "depth": [1, 1, 1], "base_dims": [4, 4, 4]}),
        ("levit_128s", {"img_size": 64, "depth": (1, 1, 1)}),
        ("test_convnext", {}),
        ("efficientvit_m0", {"num_classes": 0, "img_size": 128, "depth": [1, 1, 1]}),
        ("shvit_s1", {"num_classes": 0, "depth": (1, 1, 1)}),
    ],
)
def test_timm(name, options, tmp_path):
    network, x, expected = zoo.of_timm(name, **options)
    found = extracted(network, x, tmp_path)
    assert zoo.same(found.embeddings, expected)
    assert ("reproduce" if network.num_classes else "no classifier") in found.receipt


def test_a_timm_model_with_a_head_of_ones_own(tmp_path):
    network, x, expected = zoo.of_timm("test_resnet")
    network.fc = nn.Sequential(nn.Linear(96, 8), nn.ReLU(), nn.Linear(8, 2))
    assert zoo.same(extracted(network, x, tmp_path).embeddings, expected)
    network.fc = nn.Identity()
    for model in network, nn.Sequential(network, nn.Linear(96, 2)):
        assert zoo.same(extracted(model, x, tmp_path).embeddings, expected)


def test_squeezenet_is_refused_as_its_head_reads_a_whole_map(tmp_path):
    network, x = torchvision.models.squeezenet1_1(num_classes=5).eval(), zoo.images(48)
    with pytest.raises(pmg.InputError, match=r"choose with --layers .*features\.12, output"):
        extracted(network, x, tmp_path)
    for choice in {"layers": "features"}, {"pooling": "mean"}:
        found = extracted(network, x, tmp_path / min(choice), **choice)
        assert zoo.same(found.embeddings, network.features(x).mean((2, 3)))


@pytest.mark.parametrize("size", [32, 64])  # at 64, the map is as wide as it has channels
def test_channels_are_found_wherever_they_are(size, tmp_path):
    x = zoo.images(size)
    swin = torchvision.models.SwinTransformer([4, 4], 4, [1, 1], [1, 1], [2, 2]).eval()
    found = extracted(swin, x, tmp_path, layers="features")
    assert zoo.same(found.embeddings, swin.features(x).mean((1, 2)))
    found = extracted(swin, x, tmp_path, layers="permute")
    assert zoo.same(found.embeddings, swin.norm(swin.features(x)).mean((1, 2)))


def test_a_timm_swin_in_a_wrapper(tmp_path):
    swin, x, _ = zoo.of_timm("swin_tiny_patch4_window7_224", **SMALL_SWIN)
    found = extracted(nn.Sequential(swin), x, tmp_path, layers="0.norm")
    assert zoo.same(found.embeddings, swin.forward_features(x).mean((1, 2)))


@pytest.mark.parametrize(
    "name",
    [
        "GPT2ForSequenceClassification",
        "LlamaForSequenceClassification",
        "BertForSequenceClassification",
        "XLNetForSequenceClassification",
        "BertModel",
        "GPT2LMHeadModel",
        "CLIPModel:text",
        "CLIPTextModel",
    ],
)
@pytest.mark.parametrize("side", ["right", "left"])
def test_texts_are_embedded_as_they_are_without_padding(name, side, tmp_path):
    network, inputs, expected = zoo.of_transformers(name, side)
    assert zoo.same(extracted(network, inputs, tmp_path).embeddings, expected)


def test_padding_that_first_comes_in_a_later_batch(tmp_path):
    network, inputs, expected = zoo.of_transformers("BertModel", "left")
    longest = {key: x[2:3] for key, x in inputs.items()}
    extract(network, [(longest, [0]), (inputs, zoo.LABELS)], tmp_path, progress=False)
    assert zoo.same(stored(tmp_path).embeddings[1:], expected)


def test_bert_with_tuples_for_mappings(tmp_path):
    network, inputs, expected = zoo.of_transformers("BertModel")
    assert zoo.same(extracted(network, tuple(inputs.values()), tmp_path).embeddings, expected)
    network.config.return_dict = False
    assert zoo.same(extracted(network, inputs, tmp_path).embeddings, expected)


@pytest.mark.parametrize(
    "name",
    [
        "CLIPModel",
        "CLIPVisionModelWithProjection",
        "ViTMAEModel",
        "ViTMAEForPreTraining",
        "DeiTForImageClassificationWithTeacher",
    ],
)
def test_transformers_for_images(name, tmp_path):
    network, inputs, expected = zoo.of_transformers(name)
    settings = network.config.to_dict()
    assert zoo.same(extracted(network, inputs, tmp_path).embeddings, expected)
    assert not extracted(network, inputs, tmp_path).changed
    assert network.config.to_dict() == settings


@pytest.mark.parametrize("pooler", ["none", "untrained"])
def test_a_vit_without_a_trained_pooler_gives_its_class_token(pooler, tmp_path):
    network, x = zoo.built("ViTModel", add_pooling_layer=pooler != "none"), zoo.images(32)
    if network.pooler:
        network.pooler.dense.bias.zero_()
    tokens = network(x).last_hidden_state
    assert zoo.same(extracted(network, x, tmp_path).embeddings, tokens[:, 0])
    assert zoo.same(extracted(network, x, tmp_path, pooling="mean").embeddings, tokens.mean(1))


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("all", ["patch_embed", "blocks.0", "blocks.1", "norm", "penultimate"]),
        ("blocks.*", ["blocks.0", "blocks.1"]),
        (["blocks.[1-9].mlp", "*.0.attn"], ["blocks.1.mlp", "blocks.0.attn"]),
        ("_orig_mod.blocks.1", ["_orig_mod.blocks.1"]),
    ],
)
def test_all_and_patterns(layers, expected, tmp_path):
    network, x = timm.create_model("test_vit", img_size=32, depth=2).eval(), zoo.images(32)
    runs = extract(network, [(x, zoo.LABELS)], tmp_path, layers=layers, progress=False)
    assert [run.axes["layer"] for run in runs] == expected
    if "blocks.1" in expected:
        own = network.blocks(network._pos_embed(network.patch_embed(x))).mean(1)
        np.testing.assert_allclose(stored(tmp_path, layer="blocks.1").embeddings, own, atol=1e-5)
    with pytest.raises(pmg.InputError, match=r"no layer matches 'stages\.\*'.*blocks\.0"):
        extracted(network, x, tmp_path, layers="stages.*")
