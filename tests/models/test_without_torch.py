import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import pmg_dask as pmg
from tests.helpers import refused

SMALL = Path(__file__).parents[2] / "deploy" / "studies" / "small.toml"


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    from pmg_dask import models

    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "torch" and find(name))
    for words in ["extract", "--model", "resnet18", "--images", "."], ["train", "--config", SMALL]:
        assert "its torch extra" in refused(*words, "--store", tmp_path / "store")
    monkeypatch.delitem(vars(models), "GeometricPenalty", raising=False)  # if it has loaded
    with pytest.raises(pmg.PmgError, match="its torch extra"):
        _ = models.GeometricPenalty


def test_the_rest_of_the_package_leaves_torch_alone():
    code = """
import sys, pmg_dask.cli, pmg_dask.pipeline.sweep, pmg_dask.training, pmg_dask.runtime.long_jobs
print(*{"torch", "timm", "torchvision", "transformers"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
