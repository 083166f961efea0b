"""The sweep's page, held open while things happen."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pytest
from distributed import get_task_stream

import pmg_dask as pmg
from pmg_dask.measures.settings import Settings
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.recipe import Recipe
from pmg_dask.report import live
from pmg_dask.results.tally import Tally
from pmg_dask.runtime.dashboard import LivePage
from pmg_dask.store.runs import Run
from tests.helpers import small_run
from tests.report.browsing import page_width
from tests.runtime.watching import driver

SLOW = """
import time
def slow(x):
    time.sleep(0.4)
    return 1 / int(x[:, 3].any())
"""


def link_of(sweep):
    return next(line.split()[1] for line in sweep.stderr if line.startswith("Dashboard:"))


@pytest.fixture
def slow_sweep(tmp_path):
    """Thirty cells of 0.4 s, of which three fail."""
    (tmp_path / "own.py").write_text(SLOW)
    pmg.add_run(tmp_path / "s", **small_run(sizes=(30,) * 30))
    options = "--measures", f"tle,{tmp_path}/own.py:slow", "--dashboard", "127.0.0.1:0"
    local = "--cluster", "local", "--workers", 2
    return lambda *where: driver(
        tmp_path / "s",
        tmp_path / "r",
        *options[: 2 if where else 4],
        *where or local,
        start_new_session=True,
    )


@pytest.mark.slow
def test_the_page_stays_when_the_sweep_ends(slow_sweep, page):
    with slow_sweep() as sweep:
        page.goto(link_of(sweep))
        page.evaluate("window.untouched = true")
        page.wait_for_selector("#state:has-text('Measuring 30')", timeout=60_000)
        left = page.wait_for_selector("#pace:has-text('left')").inner_text()
        assert int(page.inner_text("h1").split()[1]) <= 16  # batches are cut to the measured time
        assert "0:00:" in left
        assert sweep.wait(120) == 1
    assert "The sweep has ended" in page.inner_text("#state")
    assert page.inner_text("h1") == "r: 27 of 30 cells finished"
    assert "class '10' of model=model seed=0\tZeroDivisionError" in page.inner_text("#failures")
    assert page.inner_text("#pace") == ""
    assert page.evaluate("window.untouched")


@pytest.mark.parametrize(
    ("number", "own_cluster", "words"),
    [
        (signal.SIGINT, False, "was stopped"),
        (signal.SIGKILL, False, "connection to the sweep is lost"),
        (signal.SIGKILL, True, "lost its connection to the cluster"),
    ],
)
@pytest.mark.slow
def test_the_page_says_why_it_has_no_more_news(
    slow_sweep, page, client, number, own_cluster, words
):
    with slow_sweep(*["--cluster", client.scheduler.address] * own_cluster) as sweep:
        page.goto(link_of(sweep))
        page.wait_for_function(
            "/: [1-9]/.test(document.querySelector('h1').textContent)", timeout=60_000
        )
        family = sweep.children(recursive=True)
        os.killpg(sweep.pid, number)
        page.wait_for_selector(f"#state:has-text('{words}')")
        sweep.wait(30)
        for each in family:
            if each.is_running():
                each.kill()
    assert re.fullmatch(r"r: [1-9]\d? of 30 cells finished", page.inner_text("h1"))
    assert "a second" not in page.inner_text("body")


def test_two_sweeps_have_a_page_each_and_dask_links_to_them(client, tmp_path, page, capsys):
    for name, seeds in ("<b>one", 1), ("two", 2):
        for seed in range(seeds):
            pmg.add_run(tmp_path / f"{name}.zarr", **small_run(seed), model="<b>x</b>", seed=seed)
    with ThreadPoolExecutor() as pool:
        _, two = pool.map(
            lambda name: pmg.sweep(tmp_path / f"{name}.zarr", tmp_path / name, client),
            ["<b>one", "two"],
        )
    printed = capsys.readouterr().err
    assert "ssh -N -L" in printed
    page.goto(client.dashboard_link)
    page.click("#myTopnav a:text('Sweep')")
    page.click("a:text('<b>one')")
    assert page.inner_text("h1") == "<b>one: 6 of 6 cells finished"
    assert page.url in printed
    page.click("#sweeps")
    page.locator("a:text('two')").first.click()
    rows = [row.split() for row in page.locator("#cells tr").all_inner_texts()]
    assert rows[2] == ["<b>x</b>", "1", "1", "6", "0", "0", "0"]
    r = pmg.correlate(two).pearson_r.sel(measure="tle").item()
    assert f"{r:+.2f} (6)" in page.inner_text("#correlations")
    assert page.locator("b").count() == 0


def test_progress_never_goes_back_and_shows_no_variant(store, tmp_path, client, monkeypatch):
    pages = []
    monkeypatch.setattr(LivePage, "show", lambda self, html, state: pages.append(html))
    monkeypatch.setattr("pmg_dask.pipeline.progress._PAGE_SECONDS", 0)
    monkeypatch.setattr("pmg_dask.pipeline.progress._PAGE_SHARE", 1e9)
    options = {"measures": "tle", "sensitivity": {"k": [4, 40]}, "progress": False}
    found = pmg.sweep(store, tmp_path / "r", client, **options)
    shares = [float(re.search(r'id="overall" max="1" value="([^"]+)', x)[1]) for x in pages]
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)
    r = pmg.correlate(found).pearson_r.sel(model="a").item()
    during_variants = [html for html in pages if "With k" in html]
    assert during_variants
    assert all("24 of 24 cells finished" in x and f"{r:+.2f} (6)" in x for x in during_variants)


def test_dasks_groups_page_works_and_ripser_runs_only_for_holes(store, tmp_path, client):
    def slowly(x):
        time.sleep(0.1)
        return 0

    with get_task_stream(client) as stream:
        pmg.sweep(store, tmp_path / "r", client, measures="tle", progress=False)
    assert not [task for task in stream.data if "ripser" in task["key"]]
    with ThreadPoolExecutor() as pool:
        options = {"measures": ["holes", slowly], "progress": False}
        sweep = pool.submit(pmg.sweep, store, tmp_path / "r", client, **options)
        while not sweep.done():
            with urlopen(client.dashboard_link.replace("status", "groups")) as answer:
                assert answer.status == 200
            time.sleep(0.2)
        sweep.result()


def test_seven_hundred_runs_fit_a_page(page):
    places = [
        {"dataset": "d", "model": f"model{m}", "seed": str(s), "layer": str(n)}
        for m in range(7)
        for s in range(10)
        for n in range(10)
    ]
    runs = [Run(axes, 8, ["a", "b"], [50, 50], [1, 1], ["x", "y"], "z", True) for axes in places]
    status = live.Status("large", "finished", "", 1, "")
    page.set_content(
        live.page(status, Tally(Plan(runs, Recipe(Settings())))).partition("<script>")[0]
    )
    assert page_width(page) == 1280
    assert page.locator("#cells tr").all_inner_texts()[1].split()[:3] == ["d", "model0", "100"]
    assert page.locator("#cells tr").count() == 8
