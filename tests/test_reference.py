"""`help` is enough to use each public function, and what it shows is true."""

import ast
import doctest
import importlib.util
import inspect
import pydoc
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from operator import attrgetter
from pathlib import Path

import pytest

import pmg_dask as pmg
from pmg_dask.measures.builtin import STEPS
from pmg_dask.measures.settings import Settings
from tests.helpers import command

ROOT = Path(__file__).parents[1]
PUBLIC = [
    *(name for name in pmg.__all__ if inspect.isfunction(getattr(pmg, name))),
    *(f"parallax.{name}" for name in pmg.parallax.__all__ if name.islower()),
    *(f"models.{name}" for name in pmg.models.__all__),
    *("parallax.loss.matching_loss", "parallax.loss.margin", "digits.train", "estimators.TLE"),
    *(f"report.parallax.{name}" for name in ("write_report", "diagrams", "to_svg")),
]


@pytest.fixture(params=PUBLIC)
def public(request):
    needs_torch = request.param.startswith(("models.", "parallax.loss", "train"))
    if needs_torch and not importlib.util.find_spec("torch"):
        pytest.skip("torch is not installed")
    return attrgetter(request.param)(pmg)


def test_the_docstring_describes_every_parameter(public):
    _, *parts = re.split(r"(?m)^(\w+)\n-+\n", inspect.getdoc(public))
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert inspect.isclass(public) or sections.keys() & {"Returns", "Yields"}
    entries = re.findall(r"(?m)^\**(\w[\w, ]*?)(?: : .*)?\n    \S", sections["Parameters"])
    assert set(", ".join(entries).split(", ")) == set(inspect.signature(public).parameters)


def test_the_docstrings_example_runs(public, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(public.__doc__, {}, public.__name__, None, 0)
    complaints = []
    outcome = doctest.DocTestRunner().run(example, out=complaints.append)
    assert outcome.attempted
    assert not outcome.failed, "".join(complaints)


def test_help_names_every_measure_and_setting():
    text = " ".join(pydoc.plain(pydoc.render_doc(pmg.measure)).split())
    assert all(f"``{name}``" in text for step in STEPS for name in step.measures)
    assert f"k : {{'auto'}} or int, default 20 {Settings.model_fields['k'].description}" in text


@pytest.mark.parametrize("name", ["run", "parallax", "train"])
def test_options_show_their_settings_descriptions(name):
    text = " ".join(command(name, "--help").out.split())
    assert "Where the work runs: --cluster" in text
    assert "CPU workers to start, when the work runs on this machine." in text
    assert "pmg_dask." not in text


def test_subpackages_resolve_and_help_loads_no_library():
    script = (
        "import sys, pmg_dask as pmg, pmg_dask.cli;"
        "assert not {'numpy', 'pydantic'} & set(sys.modules);"
        "pmg.parallax.check, pmg.models.__all__, pmg.training.train"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("words", [["--help"], ["run"]])
def test_the_list_of_commands_and_a_wrong_usage_do_not_load_numpy(words):
    run = [sys.executable, "-X", "importtime", "-m", "pmg_dask", *words]
    imports = subprocess.run(run, capture_output=True, text=True).stderr
    assert "typer" in imports
    assert "numpy" not in imports


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    lists = [project["dependencies"], *(extras[x] for x in extras.keys() - {"test", "lint"})]
    declared = {re.match(r"[\w-]+", line)[0] for lines in lists for line in lines}
    imported = set()
    for file in (ROOT / "pmg_dask").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    makers = metadata.packages_distributions()
    for module in (imported - {"pmg_dask"}) & makers.keys():
        assert declared & {name.lower().replace("_", "-") for name in makers[module]}, module
