"""The report as a reader meets it, and the exported figures and tables."""

import csv
import io
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pmg_dask as pmg
from pmg_dask.analysis.tables import correlations_table
from tests.analysis.test_correlation import results
from tests.helpers import assert_same, command, import_study, refused, small_run
from tests.report.browsing import column, visit

NAMES = ["<b>x</b>", "</script>", "=1+1", "50%_a", "../up", "[1] $x$ \\ & {#}"]
MODEL = '"><img src=x onerror=alert(1)>'


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, client):
    """Hostile names, on two models × two layers × two epochs."""
    folder = tmp_path_factory.mktemp("awkward")
    for i, (model, layer, epoch) in enumerate(np.ndindex(2, 2, 2)):
        axes = {"model": [MODEL, "@b"][model], "layer": f"block{9 + layer}", "epoch": 5 + 5 * epoch}
        pmg.add_run(folder / "s", **small_run(i), class_names=NAMES, dataset="../d", **axes)
    pmg.sweep(folder / "s", folder / "r", client, progress=False, sensitivity={"k": [10]})
    return folder / "r"


@pytest.mark.slow
def test_the_cifar100_report(data, tmp_path, client, page):
    pmg.sweep(import_study(data, tmp_path / "s"), tmp_path / "r", client, progress=False)
    assert command("report", tmp_path / "r", "-o", tmp_path / "r.html").code == 0
    visit(page, tmp_path / "r.html")
    assert page.inner_text("#findings p").startswith(
        "The paper's claim on dimension: explained by simpler measures in all 3 models. "
        "Classes with a higher intrinsic dimension are recognised less well in all 3 models "
        "(tle: r = -0.75, -0.61 and -0.60; geometry on test, accuracy on test)."
    )
    rows = correlations_table(pmg.open_results(tmp_path / "r"))
    shown = rows["pearson_r"][rows["n_classes"] >= 50].count()
    assert shown < rows["pearson_r"].count()
    assert page.locator("#correlations .mark-rect path").count() == shown

    page.select_option("#model", "vit")
    page.wait_for_selector("body.drawn")
    vit = pmg.open_results(tmp_path / "r")[["tle"]].sel(model="vit").mean("seed").squeeze().tle
    highest = vit.idxmax("label").item()
    page.click("#classes th:has-text('tle') button")
    page.click("#classes th:has-text('tle') button")
    assert column(page)[0] == highest
    page.click("#classes tbody tr")
    bars = pmg.open_diagrams(tmp_path / "r").query("model == 'vit' and label == @highest")
    points = page.locator("#diagram .mark-symbol.role-mark path")
    page.wait_for_function(
        f"document.querySelectorAll('#diagram .mark-symbol.role-mark path').length == {len(bars)}"
    )
    first = re.search(r"birth: ([\d.]+)", points.first.get_attribute("aria-label"))[1]
    assert float(first) == pytest.approx(bars["birth"].iloc[0], rel=1e-2)

    plot = page.locator("#scatters figure").first
    assert "tle: r = −0.75" in plot.inner_text()
    plot.locator(f"path[aria-label*='class: {highest}']").first.hover()
    page.wait_for_selector(f"#vg-tooltip-element:has-text('{highest}')")


def test_names_stay_text_in_the_page(awkward, tmp_path, page):
    pmg.write_report(awkward, tmp_path / "r.html", controls="variance")
    visit(page, tmp_path / "r.html")
    assert sorted(column(page)) == sorted(NAMES)
    page.select_option("#model", MODEL)
    page.wait_for_selector("body.drawn")
    assert [page.input_value(f"#{axis}") for axis in ("layer", "epoch")] == ["block10", "10"]
    page.locator("#scatters path[aria-label*='<b>x</b>']").first.hover(force=True)
    page.wait_for_selector("#vg-tooltip-element:has-text('<b>x</b>')")
    page.fill("#search", "</s")
    page.click("#classes tbody tr")
    assert page.inner_text("#chosen") == "</script>"
    assert page.locator("b, img").count() == 0
    for chart in "correlation_by_layer", "mean_by_epoch", "sensitivity", "partial_correlations":
        assert page.locator(f"#{chart} svg .role-mark path").count() > 0


def test_a_thousand_classes_ten_seeds_and_seven_models(tmp_path, page):
    small = pmg.analyze(**small_run())
    rng = np.random.default_rng(0)
    names = small.attrs["measures"].split()
    large = results(rng.random((7, 10, 1000)), **{n: rng.random((7, 10, 1000)) for n in names})
    text = xr.full_like(large.accuracy, "", object)
    pmg.write_report(
        large.assign(status=text + "done", reason=text)
        .assign_attrs({k: v for k, v in small.attrs.items() if not k.startswith("table")})
        .assign(n_measured=large.n_samples),
        tmp_path / "r.html",
    )
    assert (tmp_path / "r.html").stat().st_size < 5e6
    visit(page, tmp_path / "r.html")
    page.select_option("#model", index=6)
    page.click("#classes th:has-text('class') button")
    assert column(page) == list(map(str, range(1000)))


def test_tables_in_every_format(awkward, tmp_path):
    expected = pmg.open_results(awkward)
    for name in "m.csv", "m.parquet", "m.nc":
        assert command("export", awkward, "-o", tmp_path / name).code == 0
    assert_same(xr.load_dataset(tmp_path / "m.nc"), expected)
    parquet = pd.read_parquet(tmp_path / "m.parquet")
    assert set(parquet["label"]) == set(NAMES)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "m.csv")["tle"], parquet["tle"])
    for table in "measures", "correlations", "verdicts", "sensitivity", "diagrams":
        for ending in ".nc", ".parquet":
            assert not command(
                "export", awkward, "--table", table, "-o", tmp_path / f"t{ending}"
            ).code
        rows = list(csv.reader(io.StringIO(command("export", awkward, "--table", table).out)))
        cells = {cell for row in rows for cell in row}
        assert "'@b" in cells
        assert not [cell for cell in cells if re.match(r"[=+@]|-\D", cell)]
    assert "unknown file ending" in refused("export", awkward, "-o", tmp_path / "m.xls")


def test_names_stay_text_in_latex(awkward, tmp_path):
    command("export", awkward, "-o", tmp_path / "table.tex")
    text = (tmp_path / "table.tex").read_text()
    for escaped in r"50\%\_a", r"\textless{}/script\textgreater{}", r"\$x\$ \textbackslash{} \&":
        assert escaped in text
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("the escapes hold, and typesetting them takes pdflatex and pdftotext")
    (tmp_path / "main.tex").write_text(
        r"\documentclass{article}\usepackage{longtable,booktabs}\pdfpagewidth=200cm"
        r"\begin{document}\input{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "main"], cwd=tmp_path, check=True)
    typeset = subprocess.check_output(["pdftotext", "-layout", "main.pdf", "-"], cwd=tmp_path)
    for name in "<b>x</b>", "</script>", "=1+1", "../up", "50%":
        assert name in typeset.decode()


@pytest.mark.parametrize(
    ("format", "start"), [("pdf", b"%PDF"), ("png", b"\x89PNG"), ("svg", b"<s")]
)
def test_figures_as_files(awkward, tmp_path, format, start):
    found = pmg.open_results(awkward).assign_attrs(measures="tle")
    pmg.save_figures(found, tmp_path / "figures", format)
    files = {file.stem: file.read_bytes() for file in tmp_path.rglob("*.*")}
    assert {"correlations", "scatter_tle", "mean_by_layer", "correlation_by_epoch"} <= set(files)
    assert all(data.startswith(start) for data in files.values())
    if format == "svg":
        assert MODEL in ElementTree.fromstring(files["correlations"]).itertext()


def test_figures_in_python(awkward):
    charts = pmg.figures(pmg.open_results(awkward).sel(layer="block9", epoch=5))
    assert "mean_by_layer" not in charts
    assert "mean_by_layer" in pmg.figures(pmg.open_results(awkward).assign_attrs(measures="tle"))
    assert charts["scatter_tle"].to_dict()["spec"]["encoding"]["x"]["field"] == "tle"


def test_a_report_of_one_model_and_one_measure(tmp_path, page):
    """One class is too small to enter the correlation, so it is not in the scatter."""
    found = pmg.analyze(**small_run(sizes=(50,) * 7 + (25,)), measures="tle")
    pmg.write_report(found, tmp_path / "r.html")
    visit(page, tmp_path / "r.html")
    assert len(column(page)) == 8
    assert page.locator("#scatters figure").first.locator(".classes_marks path").count() == 7
