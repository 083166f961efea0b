# ruff: noqa: E402
import json
import os
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

import pmg_dask as pmg
from tests.helpers import PMG, command, process, refused, small_run
from tests.models.helpers import digests, need_torch, stored

torch = need_torch()

from pmg_dask.training import train, trainer
from pmg_dask.training.listing import list_trainings
from pmg_dask.training.settings import Study

STUDIES = Path(__file__).parents[2] / "deploy" / "studies"
TINY = {"architecture": "resnet18", "options": {"channels": [8] * 4, "layers": [1] * 4}}
WIDTHS = {
    "resnet18": 512,
    "resnet34": 512,
    "resnet50": 2048,
    "vgg19": 512,
    "seresnet50": 2048,
    "vit_b16": 768,
    "vit_b32": 768,
}


@pytest.fixture
def study(pictures):
    return {
        "training": {"epochs": 4, "batch_size": 12},
        "datasets": {"colours": {"path": str(pictures), "image_size": 16}},
        "models": {"tiny": TINY},
    }


def one_training(settings, store):
    (training,) = list_trainings(Study.parse(settings), store, None, None, False, False, print)
    return training


def wait_for_checkpoint(driver, folder):
    while not list(folder.glob("*.resume")):
        assert driver.poll() is None
        time.sleep(0.02)


def quiet(*_):
    pass


def test_the_papers_study_is_the_papers():
    study = Study.load(STUDIES / "paper.toml", {})
    assert list(study.datasets) == ["cifar10", "cifar100", "mini-imagenet", "caltech101"]
    assert (study.seeds, list(study.models)) == (tuple(range(10)), list(WIDTHS))
    for name, model in study.models.items():
        expected = (300, 0.001, 0.9) if name.startswith("vit") else (200, 0.05, 0.9)
        assert (model.epochs, model.learning_rate, model.momentum) == expected


def test_a_dry_run_downloads_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = command("train", "--config", STUDIES / "paper.toml", "--store", "s", "--dry-run")
    assert "280 trainings would run on this machine" in done.err
    assert "Dataset mini-imagenet is not ready" in done.err
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("name", WIDTHS)
def test_each_architecture_takes_a_step(name, pictures, tmp_path, device):
    model = Study.load(STUDIES / "paper.toml", {}).models[name].model_dump() | {"epochs": 1}
    if device == "cpu" and model["input_size"]:
        model["input_size"] = 64
    data = {"path": str(pictures), "image_size": 32, "per_class": 2, "classes": "red,blue"}
    training = one_training({"datasets": {"d": data}, "models": {name: model}}, tmp_path / "s")
    decoded = trainer.decode(training.data, training.fingerprint)
    with trainer._configured(training, torch.device(device)):
        running = trainer._Trainer(training, decoded, torch.device(device))
        head = running.network.get_classifier().weight
        before = head.detach().clone()
        assert np.isfinite(running._epoch(quiet)["loss"])
        assert not torch.equal(head, before)
        assert all(p.grad is not None for p in running.network.parameters())
        running._store("train")
    assert stored(tmp_path / "s").embeddings.shape == (4, WIDTHS[name])


@pytest.mark.parametrize(
    ("measure", "precision"), [("tle", "mixed"), ("paper_curvature", "float16")]
)
def test_seeds_reproduce_through_an_interruption(study, tmp_path, device, measure, precision):
    penalty = {"measure": measure, "weight": 0.01, "memory": 11, "k": 7, "tangent_dim": 2}
    study["training"] |= {"penalty": penalty, "precision": precision}
    study["checkpoint_seconds"] = 0

    def stop(done, _):
        if done > 2.5:
            raise KeyboardInterrupt

    state = torch.get_rng_state()
    whole = trainer.train(one_training(study, tmp_path / "a"), device, quiet)
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(KeyboardInterrupt):
        trainer.train(one_training(study, tmp_path / "b"), device, stop)
    resumed = trainer.train(one_training(study, tmp_path / "b"), device, quiet)
    assert resumed == whole | {"resumed_after": 2}
    assert whole["history"][-1]["penalty"] > 0
    assert (whole["precision"] == "float32") == (device == "cpu")
    assert digests(tmp_path / "a") == digests(tmp_path / "b")

    trainer.train(one_training(study | {"seeds": [1]}, tmp_path / "c"), device, quiet)
    assert set(digests(tmp_path / "c").values()).isdisjoint(digests(tmp_path / "a").values())


def test_the_schedule_is_torchs_cosine_after_a_ramp():
    optimiser = torch.optim.SGD([torch.zeros(1)], 0.05)
    cosine, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 36), []
    for _ in range(36):
        expected += cosine.get_last_lr()
        optimiser.step()
        cosine.step()
    rates = [trainer.learning_rate(0.05, 0.1, step, 40) for step in range(40)]
    np.testing.assert_allclose(rates, [0.0125, 0.025, 0.0375, 0.05, *expected])


def test_a_study_trains_only_what_is_missing(study, pictures, tmp_path, client, monkeypatch):
    calls, original, store = Counter(), trainer.train, tmp_path / "store"
    monkeypatch.setattr(trainer, "train", lambda t, *a: calls.update([t.seed]) or original(t, *a))
    train(None, store, client, **study, seeds=2)
    table = train(None, store, client, **study, seeds=3)
    assert calls == {0: 1, 1: 1, 2: 1}
    assert list(table["status"]) == ["done"] * 3
    assert len(digests(store)) == 6

    # The saved weights give the stored embeddings again, and know their classes.
    again = "--images", pictures / "test", "--store", tmp_path / "again", "--device", "cpu"
    assert "matched by name" in command("extract", "--model", table["weights"][2], *again).err
    first, second = stored(store, seed="2", split="test"), stored(tmp_path / "again")
    np.testing.assert_allclose(first.embeddings, second.embeddings, atol=1e-4)
    assert table["test_accuracy"][2] == np.mean(second.predictions == second.labels)

    before = digests(store)
    study["training"]["epochs"] = 2
    with pytest.raises(pmg.InputError, match="trained with other epochs"):
        train(None, store, client, **study)
    pmg.add_run(store, **small_run(), dataset="colours", model="tiny", seed=7, split="test")
    with pytest.raises(pmg.InputError, match="not from a study"):
        train(None, store, client, **study, seeds=[7])
    assert before.items() <= digests(store).items()
    train(None, store, client, **study, replace=True)
    assert {axes[2] for axes, _ in before.items() - digests(store).items()} == {"0"}


def test_a_failure_is_named_and_spares_the_others(study, tmp_path, client):
    study["models"] |= {
        "wild": TINY | {"learning_rate": 1e30},
        "vgg11_bn": {"options": {"mlp_ratio": 0.001}},
        "odd": TINY | {"options": {"wings": 2}},
    }
    (tmp_path / "study.json").write_text(json.dumps(study))
    where = "--store", tmp_path / "store", "--cluster", client.scheduler.address
    done = command("train", "--config", tmp_path / "study.json", *where)
    assert done.code == 1
    assert "model=wild seed=0: failed: the loss is not finite" in done.err
    assert "failed: vgg11_bn fails on images of 16 pixels" in done.err
    assert "failed: cannot build resnet18" in done.err
    assert {axes[1] for axes in digests(tmp_path / "store")} == {"tiny"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "datasets"),
        ("[[models]]\n[datasets.digits]", "as in [models.NAME]"),
        ("[models.resnet81]\n[datasets.digits]", "did you mean 'resnet"),
        ("[models.resnet18]\nepoch = 3\n[datasets.digits]", "did you mean 'epochs'"),
        ("[models.vit_base_patch16_224.dino]\n[datasets.digits]", "unknown setting 'dino'"),
        ("[models.resnet18.penalty]\n[datasets.digits]", "needs a weight"),
        ("seeds = 0\n[models.resnet18]\n[datasets.digits]", "seeds"),
        ("[models.resnet18]\n[datasets.cifar10]", "dataset cifar10: cifar10 is missing"),
        ("checkpoints = 's/c'\n[models.resnet18]\n[datasets.digits]", "outside the store"),
    ],
)
def test_a_faulty_study_is_refused_before_it_starts(text, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study.toml").write_text(text)
    assert words in refused("train", "--config", "study.toml", "--store", "s")
    assert [path.name for path in tmp_path.iterdir()] == ["study.toml"]


@pytest.mark.slow
def test_the_small_study_learns_and_resumes_after_a_kill(tmp_path, client):
    small, store = STUDIES / "small.toml", tmp_path / "killed.zarr"
    arguments = "train", "--config", small, "--store", store, "--seeds", 0, "--workers", 1
    arguments += "--cluster", "local", "--models", "small-resnet"
    driver = psutil.Popen([*PMG, *map(str, arguments)], stderr=subprocess.DEVNULL)
    try:
        wait_for_checkpoint(driver, tmp_path / "killed-checkpoints")
    finally:
        for each in [*driver.children(recursive=True), driver]:
            each.kill()
        driver.wait()
    resumed = process(*arguments).stderr
    assert re.search(r"resumed after epoch [1-9]", resumed)

    table = train(small, tmp_path / "whole.zarr", client, seeds=[0])
    assert digests(store).items() < digests(tmp_path / "whole.zarr").items()
    assert len(digests(store)) == 2
    assert table["test_accuracy"].min() > 0.7
    results = pmg.sweep(
        tmp_path / "whole.zarr", tmp_path / "out", client, measures="tle", progress=False
    )
    assert (pmg.correlate(results)["n_classes"] == 10).all()


@pytest.mark.servers
@pytest.mark.skipif(not os.environ.get("PMG_TEST_SERVERS"), reason="needs SLURM: see .ci/servers")
def test_a_training_outlives_its_slurm_job(tmp_path):
    pool = '[slurm.gpu]\ncores = 1\nmemory = "4G"\nemulate = true\n'
    (tmp_path / "study.toml").write_text((STUDIES / "small.toml").read_text() + pool)
    words = "--config", "study.toml", "--store", "s", "--cluster", "slurm"
    words += "--models", "small-vit", "--seeds", "0"
    with subprocess.Popen([*PMG, "train", *words], cwd=tmp_path, stderr=subprocess.PIPE) as driver:
        wait_for_checkpoint(driver, tmp_path / "s-checkpoints")
        (log,) = tmp_path.glob("pmg-slurm/*.log")
        subprocess.run(["scancel", log.stem], check=True)
        assert b"resumed after epoch" in driver.communicate()[1]
    assert driver.returncode == 0
    assert len(digests(tmp_path / "s")) == 2


@pytest.mark.gpu
@pytest.mark.parametrize("cluster", [None, "cuda"])
def test_a_study_finds_the_gpu(study, tmp_path, cluster):
    if not torch.cuda.is_available():
        pytest.skip("no GPU: torch finds none")
    if cluster:
        pytest.importorskip("dask_cuda")
    assert list(train(None, tmp_path / "s", **study, cluster=cluster)["status"]) == ["done"]
    (record,) = (tmp_path / "s" / "trainings").iterdir()
    assert json.loads(record.read_text())["device"] == torch.cuda.get_device_name()


def test_class_weights_reach_the_loss(study, tmp_path, monkeypatch):
    seen, cross_entropy = [], trainer.functional.cross_entropy

    def watching(logits, labels, weights):
        seen.append(weights.tolist())
        return cross_entropy(logits, labels, weights)

    monkeypatch.setattr(trainer.functional, "cross_entropy", watching)
    plain = one_training(study, tmp_path / "s")
    (tmp_path / "w.csv").write_text("label,weight\nred,2\nblue,0.5\n")
    study["training"] |= {"epochs": 1, "class_weights": str(tmp_path / "w.csv")}
    trainer.train(one_training(study, tmp_path / "s"), "cpu", quiet)
    assert seen[0] == [0.5, 1, 2]
    assert "class_weights" not in plain.identity  # so a study from before them is still done

    study["training"]["class_weights"] = {"rde": 2}
    with pytest.raises(pmg.InputError, match="unknown class in class_weights 'rde'"):
        trainer.train(one_training(study, tmp_path / "other"), "cpu", quiet)
