# ruff: noqa: E402
"""`pmg extract`."""

import argparse
import io
import shutil

import numpy as np
import pandas as pd
import pytest

import pmg_dask as pmg
from tests.helpers import command, refused
from tests.importing.helpers import extras
from tests.models.helpers import digests, from_hub, need_torch, stored

torch = need_torch()

import safetensors.torch
import timm
import torchvision
from PIL import Image

from pmg_dask.models import ImageFolder, load_model
from pmg_dask.store.embeddings import Store


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=3).eval()


@pytest.fixture
def arguments(network, tmp_path):
    torch.save(network.state_dict(), tmp_path / "best.pt")
    model = "--model", "test_resnet", "--checkpoint", tmp_path / "best.pt"
    return "extract", *model, "--store", tmp_path / "store", "--device", "cpu"


@pytest.fixture
def folder(pictures, tmp_path):
    return shutil.copytree(pictures / "test", tmp_path / "my photos")


@torch.no_grad()
def own_features(network, folder):
    """By timm and torchvision alone."""
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images = torchvision.datasets.ImageFolder(folder, transform)
    maps = network.forward_features(torch.stack([x for x, _ in images]))
    predicted = network.forward_head(maps).argmax(1).numpy()
    return network.forward_head(maps, pre_logits=True), predicted, images


@pytest.mark.slow
def test_cifar_through_pretrained_resnet18_to_the_report(data, tmp_path, client):
    from benchmarks.cifar_images import cut

    name, store = from_hub("timm/resnet18.a1_in1k"), tmp_path / "store"
    for label in "apple", "bear", "bicycle", "otter", "seal":
        cut(data / "cifar100-images" / "train" / f"{label}.jpg", tmp_path, 8)
        cut(data / "cifar100-images" / "test" / f"{label}.jpg", tmp_path, 12)
    folders = "--images", tmp_path / "test", "--fit", tmp_path / "train"
    options = "--layers", "layer2,layer3,penultimate", "--store", store, "--device", "cpu"
    done = command("extract", "--model", name, *folders, *options)
    assert "from a linear probe, as the model's head has no one class named 'apple'" in done.err

    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    found = stored(store, layer="penultimate")
    np.testing.assert_allclose(
        found.embeddings, own_features(network, tmp_path / "test")[0], atol=1e-4
    )
    assert np.mean(found.predictions == found.labels) > 0.5
    assert stored(store, layer="layer3").embeddings.shape == (60, 256)

    pmg.sweep(store, tmp_path / "out", client, measures="tle", k=8, progress=False)
    table = pd.read_csv(io.StringIO(command("export", tmp_path / "out").out))
    assert table.groupby("layer")["tle"].count().to_dict() == dict.fromkeys(
        options[1].split(","), 5
    )
    assert command("report", tmp_path / "out", "-o", tmp_path / "report.html").code == 0
    assert "layer3" in (tmp_path / "report.html").read_text()


def test_imagenet_folders_are_matched_to_a_pretrained_head(pictures, tmp_path):
    name, val = from_hub("timm/resnet18.a1_in1k"), tmp_path / "val"
    shutil.copytree(pictures / "test" / "red", val / "great_white_shark")
    given = "extract", "--model", name, "--images", val, "--device", "cpu", "--store"
    assert "never predicts any of the classes" in command(*given, tmp_path / "none").err

    chosen = own_features(timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), val)[1]
    synset = timm.data.ImageNetInfo().index_to_label_name(chosen[0])
    shutil.copytree(pictures / "test" / "red", val / synset)
    assert "from the model's head, matched by name" in command(*given, tmp_path / "store").err
    found = stored(tmp_path / "store")
    assert found.axes == {"model": "resnet18.a1_in1k", "seed": "0", "split": "val"}
    assert list(found.predictions == synset) == list(chosen == chosen[0]) * 2


@pytest.mark.parametrize("kind", ["ViTForImageClassification", "ViTModel"])
@torch.no_grad()
def test_a_transformers_model(kind, folder, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "intermediate_size": 8, "image_size": 32}
    config = transformers.ViTConfig(**sizes, id2label={0: "Red", 1: "Blue", 2: "Green"})
    network = getattr(transformers, kind)(config).eval()
    processor = transformers.ViTImageProcessor(
        size={"height": 32, "width": 32}, image_std=[0.1] * 3
    )
    for part in network, processor:
        part.save_pretrained(tmp_path / "vit")
    given = "--model", tmp_path / "vit", "--images", folder, "--device", "cpu"
    assert command("extract", *given, "--store", tmp_path / "store").code == 0
    inputs = processor(
        [x for x, _ in torchvision.datasets.ImageFolder(folder)], return_tensors="pt"
    )
    found = stored(tmp_path / "store", model="vit")
    if kind == "ViTModel":
        expected = network(**inputs).pooler_output
        assert found.predictions is None
    else:
        expected = network.vit(**inputs).last_hidden_state[:, 0]
        names = np.array(["red", "blue", "green"])
        assert list(found.predictions) == list(names[network(**inputs).logits.argmax(1)])
    np.testing.assert_allclose(found.embeddings, expected, atol=1e-5)


def test_a_processor_that_keeps_shapes_needs_batches_of_one(folder, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1], embedding_size=4)
    for part in transformers.ResNetModel(config), transformers.ViTImageProcessor(do_resize=False):
        part.save_pretrained(tmp_path / "net")
    Image.new("RGB", (40, 20)).save(folder / "red" / "wide.png")
    given = "extract", "--model", tmp_path / "net", "--images", folder, "--store", tmp_path / "s"
    assert "pass --batch-size 1" in refused(*given)
    assert command(*given, "--batch-size", 1).code == 0


def test_a_checkpoint(arguments, network, folder, tmp_path, device):
    done = command(*arguments, "--images", folder, "--device", device)
    assert "from the model's head, taken to be in the order of the classes" in done.err
    features, predicted, images = own_features(network, folder)
    found = stored(tmp_path / "store", model="test_resnet-best")
    np.testing.assert_allclose(found.embeddings, features, atol=1e-5 if device == "cpu" else 1e-2)
    assert list(found.predictions) == list(np.array(images.classes)[predicted])

    (tmp_path / "classes.txt").write_text("red\r\nblue\r\ngreen\r\n\r\n", encoding="utf-8-sig")
    command(*arguments, "--images", folder, "--head-classes", tmp_path / "classes.txt", "--seed", 1)
    renamed = stored(tmp_path / "store", seed="1").predictions
    assert list(renamed) == list(np.array(["red", "blue", "green"])[predicted])


@pytest.mark.parametrize("form", ["safetensors", "parallel", "timm", "lightning"])
def test_checkpoints_as_training_scripts_save_them(form, network, tmp_path):
    state, file = network.state_dict(), tmp_path / f"weights.{form}"
    if form == "safetensors":
        safetensors.torch.save_file(state, file)
    else:
        wrapped = {
            "parallel": {f"module._orig_mod.{key}": value for key, value in state.items()},
            "timm": {"state_dict": state, "args": argparse.Namespace(lr=1), "epoch": 3},
            "lightning": {"state_dict": {f"model.{key}": value for key, value in state.items()}},
        }
        torch.save(wrapped[form], file)
    torch.testing.assert_close(load_model("test_resnet", file).network.state_dict(), state)


def test_a_checkpoint_is_never_run(arguments, folder, tmp_path):
    class Code:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"state_dict": Code()}, tmp_path / "best.pt")
    assert "unsafe to load" in refused(*arguments, "--images", folder)
    assert "unsafe to load" in refused(
        *arguments[:2], tmp_path / "best.pt", *arguments[5:], "--images", folder
    )
    assert not (tmp_path / "ran").exists()


def test_a_folder_as_people_keep_it(arguments, folder, tmp_path):
    red, ramp = folder / "red", np.arange(256, dtype="u1").reshape(16, 16)
    colour = Image.open(red / "00.png").convert("RGB")
    (red / "trip é").mkdir()
    (folder / ".ipynb_checkpoints").mkdir()
    colour.save(red / "trip é" / "LOUD.JPEG")
    colour.convert("RGBA").save(red / "rgba.PNG")
    colour.convert("CMYK").save(red / "cmyk.tif")
    colour.convert("P").save(red / "palette.gif")
    Image.fromarray(ramp).save(red / "grey.png")
    Image.fromarray(ramp.astype("u2") * 257).save(red / "deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    colour.transpose(Image.Transpose.ROTATE_90).save(red / "turned.png", exif=exif)
    for stray in "._00.png", ".DS_Store", "../.DS_Store", "Thumbs.db", "../notes.txt":
        (red / stray).write_bytes(b"\0")

    done = command(*arguments, "--images", folder)
    assert "Ignored 2 files that are not images" in done.err
    found = stored(tmp_path / "store")
    assert sorted(set(found.labels)) == ["blue", "green", "red"]
    rows = {
        path: x for (path, _), x in zip(ImageFolder(folder).samples, found.embeddings, strict=True)
    }
    assert len(rows) == 18 + 7
    for one, other in [
        ("rgba.PNG", "00.png"),
        ("turned.png", "00.png"),
        ("cmyk.tif", "00.png"),
        ("deep.png", "grey.png"),
    ]:
        np.testing.assert_allclose(rows[str(red / one)], rows[str(red / other)], atol=1e-6)


@pytest.mark.parametrize(("workers", "keep"), [(0, 0), (1, 200)])
def test_a_corrupt_image_is_named(arguments, folder, tmp_path, workers, keep):
    broken = folder / "green" / "03.png"
    broken.write_bytes(broken.read_bytes()[:keep])
    line = refused(*arguments, "--images", folder, "--workers", workers)
    assert line.startswith(f"error: cannot read the image {broken} (")
    assert not (tmp_path / "store").exists()
    done = command(*arguments, "--images", folder, "--skip-unreadable")
    assert f"Skipped the unreadable image {broken}" in done.err
    assert len(stored(tmp_path / "store").labels) == 17


def test_refusals(arguments, pictures, folder, tmp_path):
    assert command(*arguments, "--images", folder).code == 0
    before = digests(tmp_path / "store")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "best.pt").read_bytes()[:999])
    for options, words in [
        (["--images", tmp_path / "nowhere"], "no such folder"),
        (["--images", pictures], "holds splits, not classes"),
        (["--images", folder / "red"], "no images in class folders"),
        (
            ["--images", pictures / "train", "--split", "", "--fit", pictures / "train"],
            "other images",
        ),
        (["--layers", "layer9"], "did you mean 'layer"),
        (["--device", "cuda:99"], "cannot use the device"),
        (["--model", "resnet81"], "unknown timm model 'resnet81': did you mean"),
        (["--model", "test_vit"], "does not fit test_vit"),
        (["--checkpoint", tmp_path / "cut.pt"], "damaged"),
        (["--checkpoint", tmp_path / "none.pt"], "no such file"),
        (["--store", folder], "something other than a store"),
    ]:
        assert words in refused(*arguments, "--images", folder, *options)
    for model, words in [
        (tmp_path / "best.pt", "give --model ARCHITECTURE --checkpoint"),
        (folder, "has no config.json"),
        ("not/a/repository", "check its name on huggingface.co"),
        ("resnet18.nonsense", "Invalid pretrained tag"),
    ]:
        assert words in refused("extract", "--model", model, *arguments[5:], "--images", folder)
    assert digests(tmp_path / "store") == before


def test_the_store_keeps_each_images_path_and_logits(arguments, network, folder, tmp_path):
    assert command(*arguments, "--images", folder).code == 0
    store = tmp_path / "store"
    kept = extras(Store(store).runs()[0], store)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    images = [transform(Image.open(folder / path).convert("RGB")) for path in kept["ids"]]
    logits = network(torch.stack(images)).detach().numpy()
    np.testing.assert_allclose(kept["top_logits"], -np.sort(-logits), atol=1e-4)
    assert not any(str(folder) in path for path in kept["ids"])
