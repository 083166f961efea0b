"""A measure or a model is computed again when a local module that it imports changes."""

import os
import sys
from pathlib import Path

import pytest

import pmg_dask as pmg
from pmg_dask.parallax import sweep_step
from tests.helpers import process
from tests.parallax.shapes import circle


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pmg.add_run("store", circle(), [0] * 60)
    Path("code/lab").mkdir(parents=True)
    Path("code/lab/__init__.py").write_text("from .tools import SIZE\n")
    Path("code/lab/tools.py").write_text("from .deep import SIZE\n")
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("lab", "mine")]:
        del sys.modules[name]


def set_size(text):
    Path("code/lab/deep.py").write_text(f"SIZE = {text}\n")


MEASURES = [
    "from lab import SIZE\ndef size(x): return SIZE",
    "import lab\ndef size(x): return lab.SIZE",
    "def size(x):\n    from lab import tools\n    return tools.SIZE",
]


@pytest.mark.parametrize("source", MEASURES)
@pytest.mark.parametrize("reference", ["code/mine.py:size", "mine:size"])
def test_a_measure_in_one_process(client, monkeypatch, capsys, source, reference):
    Path("code/mine.py").write_text(source)
    if reference == "mine:size":
        monkeypatch.syspath_prepend("code")
    for size in "1", "2.5", "2.5":
        set_size(size)
        capsys.readouterr()
        assert pmg.sweep("store", "results", client, measures=reference)["size"].item() == float(
            size
        )
    assert "already done" in capsys.readouterr().err


def test_workers_of_their_own_find_the_modules():
    Path("code/mine.py").write_text(MEASURES[1])
    for size in "1", "2.5":
        set_size(size)
        process("run", "store", "--out", "results", "--measures", "code/mine.py:size")
        assert pmg.open_results("results")["size"].item() == float(size)


def test_a_function_from_a_notebook(client, monkeypatch):
    monkeypatch.syspath_prepend("code")
    scope = {"__name__": "notebook"}
    exec(MEASURES[2], scope)
    for size in "1", "2.5":
        set_size(size)
        dataset = pmg.sweep("store", "results", client, measures=[scope["size"]], progress=False)
        assert dataset["size"].item() == float(size)


def test_a_models_factory(client):
    Path("code/mine.py").write_text(
        "import lab\ndef build(): return lambda x: (x**2).sum(1) >= lab.SIZE**2"
    )
    for inner, matched in ("0.8", 1), ("0.01", 0):
        set_size(inner)
        step = sweep_step("code/mine.py:build", max_dim=1)
        dataset = pmg.sweep("store", "results", client, measures=[step], progress=False)
        assert dataset.n_matched.item() == matched


@pytest.mark.parametrize(
    "statement",
    [
        "import lab.parts.inner.leaf",
        "from lab.parts.inner import leaf",
        "from lab.parts.inner.leaf import SIZE as size",
    ],
)
def test_a_models_digest_follows_its_imports_and_runs_nothing(statement):
    Path("code/lab/parts/inner").mkdir(parents=True)  # neither has an __init__.py
    Path("code/lab/parts/inner/leaf.py").write_text("def size():\n    from ... import far")
    Path("code/mine.py").write_text(f"import only_on_workers\ndef build():\n    {statement}")
    digest = sweep_step("code/mine.py:build").run_key
    Path("code/lab/far.py").write_text("SIZE = 1")
    before = digest({})
    for unused in "code/notes.py", "code/lab/notes.py":
        Path(unused).write_text("SIZE = 1")
    assert digest({}) == before
    Path("code/lab/far.py").write_text("SIZE = 2.5")
    assert digest({}) != before
    assert "lab" not in sys.modules


def test_a_class_in_a_file_has_its_source():
    Path("code/mine.py").write_text(
        "import inspect\nclass Net: pass\ndef size(x): return len(inspect.getsource(Net))"
    )
    assert pmg.measure(circle(), "code/mine.py:size") == {"size": len("class Net: pass\n")}


def test_an_edit_that_keeps_the_size_and_the_second(monkeypatch):
    """Python would take the old bytecode from __pycache__."""
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("code/mine.py").write_text(MEASURES[1])
    for size in 1, 2:
        set_size(size)
        os.utime("code/lab/deep.py", (1e9, 1e9))
        assert pmg.measure(circle(), "code/mine.py:size") == {"size": size}


def test_two_folders_each_have_their_own_helper():
    for size in 1, 2:
        Path(f"in{size}").mkdir()
        Path(f"in{size}/mine.py").write_text(f"SIZE = {size}")
        Path(f"in{size}/main.py").write_text("import mine\ndef size(x): return mine.SIZE")
    for size in 1, 2, 1:
        assert pmg.measure(circle(), f"in{size}/main.py:size") == {"size": size}
