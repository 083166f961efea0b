# ruff: noqa: E402
"""`pmg extract` loads a model's weights, settings and preprocessing as its library would."""

import json
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest

from tests.helpers import command, refused
from tests.models.helpers import need_torch, stored

torch = need_torch()

import timm
import transformers
from PIL import Image

from pmg_dask.models import ImageFolder, load_model
from tests.models import zoo

TEXTS = ["a b c d e f g", "c", "b a", "g f e"]


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def extract_with(pictures, tmp_path):
    def run(checkpoint, name="test_resnet", images=pictures / "test", key="", how=command):
        torch.save(checkpoint, tmp_path / "best.pth.tar")
        model = "--model", name, "--checkpoint", f"{tmp_path}/best.pth.tar{key}"
        options = "--store", tmp_path / "store", "--replace", "--name", "m", "--device", "cpu"
        return how("extract", *model, "--images", images, *options)

    return run


def resnet(seed=0, **options):
    torch.manual_seed(seed)
    return timm.create_model("test_resnet", **{"num_classes": 3} | options).eval()


def by_timm(network, folder, mode="RGB", **settings):
    """The features of a folder's images, in timm's order."""
    config = timm.data.resolve_data_config(settings, model=network)
    transform = timm.data.create_transform(**config)
    images = timm.data.ImageDataset(str(folder), transform=transform, input_img_mode=mode)
    x = torch.stack([x for x, _ in images])
    return network.forward_head(network.forward_features(x), pre_logits=True)


def as_timm_saves(network, **settings):
    args = Namespace(model="test_resnet", **settings)
    return {"arch": "test_resnet", "version": 2, "args": args, "state_dict": network.state_dict()}


def test_the_settings_in_a_timm_checkpoint(extract_with, pictures, tmp_path):
    settings = {"img_size": 32, "mean": [0.1, 0.2, 0.3], "std": [0.2], "crop_pct": 1.0}
    network = resnet(global_pool="max")
    done = extract_with(as_timm_saves(network, gp="max", in_chans=None, **settings))
    expected = by_timm(network, pictures / "test", **settings)
    assert zoo.same(stored(tmp_path / "store").embeddings, expected)
    assert "under 'state_dict'; in test_resnet with global_pool=max." in done.err
    assert "Preprocessing: 32 × 32 pixels" in done.err
    assert "mean 0.1 0.2 0.3, std 0.2 0.2 0.2." in done.err


def test_the_tag_that_a_checkpoint_was_trained_from_gives_its_preprocessing(tmp_path):
    options = {"depth": 1, "embed_dim": 12}
    network = timm.create_model("vit_small_patch16_224", num_classes=3, **options)
    args = Namespace(model="vit_small_patch16_224.dino", model_kwargs=options)
    torch.save({"args": args, "state_dict": network.state_dict()}, tmp_path / "best.pt")
    assert "mean 0.485" in load_model("vit_small_patch16_224", tmp_path / "best.pt").preprocessing


@pytest.mark.parametrize("scaling", [{"mean": [0.4], "std": [0.2]}, {}])
def test_a_checkpoint_for_small_grey_images(scaling, extract_with, pictures, tmp_path):
    network = timm.create_model("test_vit", num_classes=3, in_chans=1, img_size=32, depth=1).eval()
    settings = {"input_size": [1, 32, 32], "mean": [0.5], "std": [0.5]} | scaling
    saved = as_timm_saves(network, model_kwargs={"depth": 1}, in_chans=1, img_size=32, **scaling)
    assert extract_with(saved, "test_vit").code == 0
    expected = by_timm(network, pictures / "test", "L", **settings)
    assert zoo.same(stored(tmp_path / "store").embeddings, expected)


def test_ema_weights_are_taken_unless_others_are_named(extract_with, pictures, tmp_path):
    saved = as_timm_saves(resnet(), img_size=32) | {"state_dict_ema": resnet(1).state_dict()}
    assert "the EMA weights" in extract_with(saved).err
    own = resnet(2, checkpoint_path=tmp_path / "best.pth.tar")
    expected = by_timm(own, pictures / "test", img_size=32)
    assert zoo.same(stored(tmp_path / "store").embeddings, expected)
    extract_with(saved, key=":state_dict")
    expected = by_timm(resnet(), pictures / "test", img_size=32)
    assert zoo.same(stored(tmp_path / "store").embeddings, expected)


def test_classes_are_in_the_order_in_which_timm_trained_them(extract_with, tmp_path):
    for name, colour in ("class9", "red"), ("class10", "green"), ("Class11", "blue"):
        (tmp_path / "val" / name).mkdir(parents=True)
        Image.new("RGB", (32, 32), colour).save(tmp_path / "val" / name / "1.png")
    network = resnet()
    features = by_timm(network, tmp_path / "val", img_size=32)  # of timm's classes 0, 1 and 2
    network.fc.weight.copy_(torch.linalg.pinv(features).T)
    network.fc.bias.zero_()
    done = extract_with(as_timm_saves(network, img_size=32), images=tmp_path / "val")
    assert "100.0% right" in done.err
    mapped = as_timm_saves(network, img_size=32, class_map="classes.txt")
    assert "none, as the head was trained with a class map" in extract_with(mapped).err


def test_networks_among_others_in_a_checkpoint(extract_with, tmp_path):
    def under(prefix, seed):
        return {prefix + key: x for key, x in resnet(seed, num_classes=0).state_dict().items()}

    head = {"head.mlp.0.weight": torch.ones(4, 96)}
    dino = {"student": under("module.backbone.", 0), "teacher": under("backbone.", 1) | head}
    torch.save(dino, tmp_path / "dino.pth")
    loaded = load_model("test_resnet", tmp_path / "dino.pth")
    torch.testing.assert_close(loaded.network.state_dict(), under("", 1))
    assert "left out: 'teacher.head.mlp.0.weight'" in loaded.weights
    pair = {"state_dict": under("encoder_q.", 0) | under("encoder_k.", 1)}
    assert "best.pth.tar:state_dict.encoder_q" in extract_with(pair, how=refused)
    assert "no such weights under 'ema'" in extract_with(pair, key=":ema", how=refused)


def test_a_checkpoint_with_two_heads(tmp_path):
    network = timm.create_model("repvit_m0_9", num_classes=3)
    torch.save(network.state_dict(), tmp_path / "best.pt")
    loaded = load_model("repvit_m0_9", tmp_path / "best.pt").network
    torch.testing.assert_close(loaded.state_dict(), network.state_dict())


@pytest.mark.parametrize("case", ["timm_ema", "timm_natural_order", "dino_checkpoint"])
def test_checkpoints_as_people_have_them(case, data, extract_with, tmp_path):
    folder = data / "import-cases" / case
    with torch.serialization.safe_globals([Namespace]):
        saved = torch.load(folder / "best.pth.tar")
    done = extract_with(saved, images=folder / "val")
    if case != "dino_checkpoint":
        assert "100.0% right" in done.err
        return
    network = resnet(num_classes=0)
    teacher = {k.removeprefix("backbone."): x for k, x in saved["teacher"].items()}
    assert not network.load_state_dict(teacher, strict=False).missing_keys
    assert zoo.same(stored(tmp_path / "store").embeddings, by_timm(network, folder / "val"))


def tokenizer():
    words = ["[UNK]", "[PAD]", "[SEP]", "[CLS]", "[MASK]", *"abcdefg"]
    return transformers.BertTokenizer(
        vocab={word: i for i, word in enumerate(words)},
        model_input_names=["input_ids", "attention_mask"],
    )


def of_texts(model, tmp_path, *options):
    pd.DataFrame({"text": TEXTS, "label": list("xyxy")}).to_csv(tmp_path / "texts.csv")
    given = "--texts", tmp_path / "texts.csv", "--store", tmp_path / "of_texts", "--replace"
    done = command("extract", "--model", model, *given, *options)
    assert done.code == 0, done.err
    return stored(tmp_path / "of_texts").embeddings


def test_both_towers_of_clip(pictures, tmp_path):
    network, folder = zoo.built("CLIPModel"), tmp_path / "clip"
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    for part in network, processor, tokenizer():
        part.save_pretrained(folder)
    given = "--images", pictures / "test", "--store", tmp_path / "store", "--device", "cpu"
    done = command("extract", "--model", folder, *given)
    assert "resize to shortest_edge=32, center_crop to height=32 width=32" in done.err
    images = processor([x for x, _ in ImageFolder(pictures / "test")], return_tensors="pt")
    expected = network.get_image_features(**images).pooler_output
    assert zoo.same(stored(tmp_path / "store").embeddings, expected)
    texts = tokenizer()(TEXTS, padding=True, return_tensors="pt")
    assert zoo.same(of_texts(folder, tmp_path), network.get_text_features(**texts).pooler_output)


def test_a_decoder_whose_configuration_has_no_padding(tmp_path):
    network = zoo.built("GPT2ForSequenceClassification")
    network.config.pad_token_id = None
    for part in network, tokenizer():
        part.save_pretrained(tmp_path / "gpt2")
    alone = [network.transformer(**tokenizer()(text, return_tensors="pt")) for text in TEXTS]
    expected = torch.cat([each.last_hidden_state[:, -1] for each in alone])
    assert zoo.same(of_texts(tmp_path / "gpt2", tmp_path), expected)


def test_the_later_layers_of_sentence_transformers(tmp_path):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer import modules

    for part in zoo.built("BertModel"), tokenizer():
        part.save_pretrained(tmp_path / "bert")
    encoder = modules.Transformer(str(tmp_path / "bert"), max_seq_length=6)
    layers = [encoder, modules.Pooling(16, "max"), modules.Dense(16, 5), modules.Normalize()]
    prompts = {"prompts": {"topic": "g "}, "default_prompt_name": "topic"}
    model, folder = library.SentenceTransformer(modules=layers, **prompts), tmp_path / "model"
    model.save(str(folder), create_model_card=False)
    assert zoo.same(of_texts(folder, tmp_path), model.encode(TEXTS, convert_to_tensor=True).cpu())
    assert np.shape(of_texts(folder, tmp_path, "--pooling", "first")) == (4, 16)

    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    steps = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([*steps[:3], steps[3] | {"type": "own.Layer"}]))
    given = "--texts", tmp_path / "texts.csv", "--store", tmp_path / "other"
    assert "cannot load the model" in refused("extract", "--model", folder, *given)
    assert not (tmp_path / "ran").exists()
