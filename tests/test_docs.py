"""The notebooks and the examples in the manual run, and the manual keeps up with the code."""

import re
import runpy
from pathlib import Path

import nbclient
import nbformat
import pytest

from pmg_dask.measures.builtin import STEPS
from pmg_dask.pipeline.settings import SweepSettings

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("file", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda file: file.stem)
@pytest.mark.slow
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


def test_every_measure_is_defined():
    manual = (ROOT / "docs" / "measures.md").read_text("utf-8")
    names = [name.removeprefix("fine_") for step in STEPS for name in step.measures]
    assert [name for name in names if f"| `{name}`" not in manual] == []


def test_the_tables_of_settings_are_those_of_the_code():
    generate = runpy.run_path(str(ROOT / "docs" / "generate.py"))
    pages = [page.read_text("utf-8") for page in generate["PAGES"]]
    assert list(map(generate["updated"], pages)) == pages, "run python docs/generate.py"
    assert "| None |" not in "".join(re.findall(r"(?s)<!-- settings.*?<!-- end", "".join(pages)))
    assert all(f"| `{name}` |" in "".join(pages) for name in SweepSettings.model_fields)


def test_links_lead_somewhere():
    for file in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub("```.*?```|`.*?`", "", file.read_text("utf-8"), flags=re.DOTALL)
        for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
            assert (file.parent / target).exists(), f"{file.name} links to {target}"
