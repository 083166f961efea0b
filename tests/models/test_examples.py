"""The manual's examples run, and it keeps up with the settings."""

import re
import tomllib
from pathlib import Path

import pytest

from pmg_dask.training import settings
from tests.models.helpers import digests, from_hub, need_torch

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def run(tmp_path, monkeypatch):
    need_torch()
    monkeypatch.chdir(tmp_path)

    def run(page, number):
        exec(blocks(page, "python")[number], scope := {})
        return scope

    return run


def test_text(run):
    from_hub("sentence-transformers/all-MiniLM-L6-v2")
    found = run("extract.md", 0)["run"]
    assert (found.shape, found.predictions, found.accuracy) == ((2, 384), "probe", 1)


def test_recording(run):
    run("extract.md", 1)
    assert {axes[-1] for axes in digests("epochs.zarr")} == {"5", "10"}


def test_penalty(run):
    assert (run("regularisation.md", 0)["penalty"].class_values() > 1).all()


def test_study_files():
    texts = [file.read_text("utf-8") for file in ROOT.glob("deploy/studies/*.toml")]
    texts += blocks("train.md", "toml") + blocks("regularisation.md", "toml")
    for text in texts:
        assert settings.Study.parse({"datasets": ["digits"]} | tomllib.loads(text)).models


def test_a_lone_number_of_seeds_is_a_count():
    for given, seeds in (2, (0, 1)), ("2", (0, 1)), ([2], (2,)):
        study = {"seeds": given, "datasets": ["digits"], "models": ["resnet18"]}
        assert settings.Study.parse(study).seeds == seeds
