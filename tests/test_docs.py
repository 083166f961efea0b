"""The notebooks and the examples in the manual run, and the manual keeps up with the code."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

from pmg_dask.measures.builtin import STEPS
from pmg_dask.pipeline.settings import SweepSettings

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("file", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda file: file.stem)
def test_notebooks_run(file, tmp_path):
    notebook = nbformat.read(file, 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.parametrize("name", ["README.md", "docs/python.md"])
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {}
    for block in re.findall("```python\n(.*?)```", (ROOT / name).read_text("utf-8"), re.DOTALL):
        exec(block, scope)
    assert scope["results"].tle.notnull().all()


def test_every_measure_and_setting_is_described():
    manual = "".join(file.read_text("utf-8") for file in ROOT.glob("docs/*.md"))
    measures = [name for step in STEPS for name in step.measures]
    names = [*(name.removeprefix("fine_") for name in measures), *SweepSettings.model_fields]
    assert [name for name in names if not re.search(rf"[`[]{name}[`\].]", manual)] == []


def test_links_lead_somewhere():
    for file in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub("```.*?```|`.*?`", "", file.read_text("utf-8"), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (file.parent / target).exists(), f"{file.name} links to {target}"
