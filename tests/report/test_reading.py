"""The report leads with the answer, on any screen, by mouse, finger or keyboard."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pmg_dask as pmg
from pmg_dask.parallax import check
from pmg_dask.report import charts, parallax
from pmg_dask.report.pictures import pictures
from pmg_dask.store.embeddings import Store
from tests.diagnosis.helpers import classifier
from tests.helpers import command, refused, small_run, study
from tests.parallax import shapes
from tests.report.browsing import column, page_width, rows_of, saved, tab_to, visit

NAMES = ["maple_tree", "oak_tree", "=1+1", *(f"class {i}" for i in range(3, 10))]
MISLABELLED = 7


@pytest.fixture(scope="module")
def folder(tmp_path_factory, client):
    """Two models × two layers × two splits, with a wrong label, and the rows' images and texts."""
    folder = tmp_path_factory.mktemp("reading")
    for i, (split, rows) in enumerate({"train": 80, "test": 40}.items()):
        ids = [f"{row}.png" for row in range(10 * rows)]
        for model, spread in ("sharp", 0.8), ("blurred", 1):
            x, labels, logits = classifier(rows, i, classes=10, spread=spread)
            x[MISLABELLED], logits[MISLABELLED], labels[MISLABELLED] = 0, -20, 2
            x[MISLABELLED, 9], logits[MISLABELLED, 9] = 6, 20
            for layer, rest in ("block1", 3 * np.roll(x, 1, axis=0)), ("block2", 0):
                axes = {"model": model, "split": split, "layer": layer, "ids": ids}
                pmg.add_run(folder / "s", x + rest, labels, logits, class_names=NAMES, **axes)
        (folder / "images" / split).mkdir(parents=True)
        Image.new("RGB", (8, 8), "red").save(folder / "images" / split / ids[MISLABELLED])
        texts = [f"<i>secret</i> {split} {row}" for row in range(len(ids))]
        pd.DataFrame({"id": ids, "text": texts})[::-1].to_csv(folder / f"{split}.csv", index=False)
    pmg.sweep(folder / "s", folder / "r", client, progress=False)
    pmg.write_report(folder / "r", folder / "r.html")
    return folder


@pytest.mark.parametrize("width", [390, 1280])
def test_the_first_screen_has_the_weakest_classes_and_nothing_is_too_wide(folder, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    visit(page, folder / "r.html")
    expected = pmg.diagnose(folder / "r").query("model == 'blurred'").iloc[0]
    first = page.locator("#weakest tr").nth(1)
    assert expected.reason in first.inner_text()
    assert first.bounding_box()["y"] < 400
    assert "worst classes' recall by +" in page.inner_text("#help")
    assert page.locator("#balance text", has_text="chosen").count() == 1
    page.check("#every-measure")
    assert page_width(page) == width

    box = page.locator("#classes").locator("..")
    box.evaluate("box => box.scrollTo(2000, 0)")
    name = page.locator("#classes tbody td").first
    assert name.bounding_box()["x"] == box.bounding_box()["x"]


def test_the_view_of_a_class(folder, page):
    visit(page, folder / "r.html")
    page.locator("#scatters .classes_marks path[aria-label$='class: oak_tree']").first.click()
    assert page.inner_text("#chosen") == "oak_tree"
    assert page.locator("#chosen-heading").bounding_box()["y"] < 200
    assert page.inner_text("#rivals tr:nth-child(2) td") == "maple_tree"
    page.wait_for_function("document.querySelectorAll('#pictures .role-mark path').length == 160")
    assert page.locator("#pictures .role-title text").all_text_contents() == ["block1", "block2"]
    assert page.locator("#diagram .mark-symbol.role-mark path").count() > 0
    marks = page.locator("#scatters figure .role-mark.mark-text text")
    assert marks.all_text_contents() == ["oak_tree"] * page.locator("#scatters figure").count()

    page.locator("#overlaps path[aria-label*='class: maple_tree; ']").first.click()
    assert page.inner_text("#chosen") == "maple_tree"
    page.click("#classes tbody tr:has-text('=1+1') td:nth-child(2)")
    assert f"%)\ttrain, row {MISLABELLED}, {MISLABELLED}.png\tclass 9" in page.inner_text("#rows")


def test_a_tap_near_a_point_names_it(folder, page):
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, folder / "r.html")
    point = page.locator("#side_by_side path[aria-label*='class: oak_tree']").first
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    page.touchscreen.tap(box["x"] + 3, box["y"] + 2)
    assert page.inner_text("#toast-name") == "oak_tree"
    assert point.bounding_box() == box
    page.tap("#toast-go")
    assert page.locator("#chosen-heading").bounding_box()["y"] < 100


def test_by_keyboard_alone_and_after_a_reload(folder, page):
    visit(page, folder / "r.html")
    tab_to(page, "#model")
    page.keyboard.press("ArrowDown")
    tab_to(page, "#layer")
    page.keyboard.press("ArrowUp")
    assert page.inner_text("#of-group") == ": sharp, train, layer block1"
    tab_to(page, "#classes th button")
    page.keyboard.press("Enter")
    assert column(page)[-2:] == ["maple_tree", "oak_tree"]
    page.keyboard.press("Enter")  # the heading still has the focus
    assert column(page)[0] == "oak_tree"
    tab_to(page, "#classes td button")
    for key in "Home", "ArrowDown", "ArrowDown", "Enter":
        page.keyboard.press(key)
    assert page.inner_text("#chosen") == "class 9"
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.textContent") == "class 9"

    page.reload()
    page.wait_for_selector("body.ready")
    assert (page.input_value("#model"), page.input_value("#layer")) == ("sharp", "block1")
    assert page.inner_text("#chosen") == "class 9"


def test_search(folder, page):
    visit(page, folder / "r.html")
    page.locator("#search").press_sequentially("Oak tree ")
    assert column(page) == ["oak_tree"]
    page.keyboard.press("Enter")
    assert page.inner_text("#chosen") == "oak_tree"
    page.fill("#search", "birch")
    assert page.inner_text("#no-match") == "No class matches “birch”."
    page.click("#weakest button:text('oak_tree')")
    assert page.inner_text("#classes tr.chosen td") == "oak_tree"


def test_every_figure_and_table_can_be_saved(folder, page):
    visit(page, folder / "r.html")
    assert page.locator("button:text('SVG')").count() == page.locator("svg.marks").count() > 15
    assert page.locator("button:text('Download as CSV')").count() == page.locator("table").count()
    name, data = saved(page, page.locator("#overlaps button:text('SVG')").click)
    assert name == "overlaps.svg"
    assert "oak_tree" in ElementTree.fromstring(data).itertext()
    assert saved(page, page.locator("#balance button:text('PNG')").click)[1].startswith(b"\x89PNG")

    head, *rows = rows_of(saved(page, page.locator("#save-classes").click)[1])
    table = pd.DataFrame(rows, columns=head).set_index("class")
    expected = pmg.open_results(folder / "r").sel(model="blurred", split="train", layer="block2")
    assert float(table.mle["'=1+1"]) == pytest.approx(expected.mle.sel(label="=1+1").item(), 1e-4)
    statistics = rows_of(saved(page, page.locator("#save-statistics").click)[1])
    assert float(statistics[1][1]) < 0


def test_images_and_texts_are_shown_only_on_request(folder, tmp_path, page):
    plain = (folder / "r.html").read_text("utf-8")
    assert "secret" not in plain
    assert "data:image/jpeg" not in plain
    for option, value in ("--images", folder / "images"), ("--texts", folder / "{split}.csv"):
        assert command("report", folder / "r", "-o", tmp_path / "r.html", option, value).code == 0
        page.goto("about:blank")
        page.goto((tmp_path / "r.html").as_uri() + "#class=%3D1%2B1")
        page.wait_for_selector("body.ready")
        if option == "--images":
            assert (
                page.locator("#rows img").first.evaluate("x => x.decode().then(() => x.width)")
                == 96
            )
    assert page.locator("#rows q").first.text_content() == f"<i>secret</i> train {MISLABELLED}"
    assert "none of the rows" in refused("report", folder / "r", "--images", tmp_path)


def test_an_id_brings_in_no_image_from_elsewhere(folder):
    from pmg_dask.report.samples import Samples

    samples, inside = Samples(folder / "images" / "train", None, 2), f"{MISLABELLED}.png"
    for split, name in ("train", f"../test/{inside}"), ("train", folder / "images/test" / inside):
        assert samples.position(split, 0, name) is None
    assert samples.position("test", 0, inside) is None
    assert samples.position("train", 0, inside) == 0


def test_results_without_their_store(folder, tmp_path, page):
    shutil.copytree(folder / "r", tmp_path / "r")
    pmg.write_report(tmp_path / "r", tmp_path / "r.html")
    visit(page, tmp_path / "r.html")
    assert "pass --store" in page.inner_text("#no-pictures")
    pmg.write_report(tmp_path / "r", tmp_path / "r.html", store=folder / "s")
    assert (tmp_path / "r.html").read_bytes() == (folder / "r.html").read_bytes()


def test_a_picture_does_not_part_classes_that_are_the_same(tmp_path):
    x, labels = np.random.default_rng(0).normal(size=(300, 1000)), np.arange(300) % 3
    x[labels == 2, 0] += 15
    pmg.add_run(tmp_path / "s", x, labels)
    store = Store(tmp_path / "s")
    found = pictures(store, store.runs()[0], [("0", "1"), ("2", "1")], normalize=False)
    gaps = {
        name: np.diff(each.points[:, 0].reshape(2, 50).mean(1)) / each.points[:50, 0].std()
        for name, each in found.items()
    }
    assert abs(gaps["0"]) < 0.5
    assert gaps["2"] > 8


def test_figures_include_the_diagrams_and_each_is_one_call(folder, tmp_path):
    command(
        "report", folder / "r", "-o", tmp_path / "r.html", "--figures", tmp_path, "--format", "svg"
    )
    names = {"diagrams", "pictures", "weakest", "overlaps", "balance", "side_by_side"}
    assert names <= {file.stem for file in tmp_path.glob("*.svg")}
    chart = pmg.chart(folder / "r", "pictures", classes=["oak_tree"]).to_dict()
    assert chart["facet"]["sort"][:2] == ["blurred, block1, oak_tree", "blurred, block2, oak_tree"]
    with pytest.raises(pmg.InputError, match="nothing for the figure"):
        pmg.chart(pmg.open_results(folder / "r"), "diagrams")


def test_many_long_names_small_values_and_the_least_p(tmp_path, page):
    names = [f"convnextv2_huge.fcmae_ft_in22k_in1k_with_a_long_ending_{i}" for i in range(13)]
    runs = [small_run(i, sizes=(40,) * 9) | {"model": name} for i, name in enumerate(names)]
    results = study(runs, measures="tle,holes,fine_holes", sensitivity={"fine_tau": [0.05]})
    results["accuracy"] = 1 - results.tle / 20
    pmg.write_report(results, tmp_path / "r.html")
    visit(page, tmp_path / "r.html")
    for labels in "#correlations .role-axis-label text", "#sensitivity .role-legend-label text":
        assert set(names) <= set(page.locator(labels).all_text_contents())
    ticks = page.locator("#sensitivity [aria-label^='X-axis'] .role-axis-label text")
    assert 0 < min(map(float, ticks.all_text_contents()[1:])) <= 0.05
    assert "≤ 0.0001" in page.inner_text("#statistics")
    assert "at the lowest and" in page.inner_text("#findings") or "r = -1.00" in page.inner_text(
        "#findings"
    )
    lightness = [sum(bytes.fromhex(colour[1:])) / 765 for colour in charts._COLOURS]
    assert len(lightness) >= 13
    assert max(lightness) < 0.55


@pytest.mark.parametrize("width", [390, 1280])
def test_the_parallax_page(tmp_path, page, width):
    """The model keeps the hole of one ring, and fills that of the other."""
    x = np.vstack([shapes.circle(41), 0.9 * shapes.circle(37) + (4, 0)])

    def accepts(points):
        return shapes.ring(0.8)(points) | shapes.balls([(4, 0)], 1.2)(points)

    result = check(x, accepts)
    parallax.write_report(result, tmp_path / "p.html")
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((tmp_path / "p.html").as_uri())
    assert page_width(page) == width
    assert page.inner_text("footer") == f"pmg-dask {pmg.__version__}"
    tab_to(page, "#save-features")
    _, *rows = rows_of(saved(page, lambda: page.keyboard.press("Enter"))[1])
    shown = {(row[0][3:], row[4]): row[6].split() for row in rows}
    for feature, sides, words in [
        (("H0 cluster gap", "matched"), [False, True], "rejects"),
        (("H1 loop", "matched"), [False, False], "rejects"),
        (("H1 loop", "filled"), [True, True], "accepts"),
    ]:
        a, b = int(shown[feature][1]), int(shown[feature][3].rstrip(":"))
        assert [a >= 41, b >= 41] == sides
        assert np.linalg.norm(x[a] - x[b]) > 1.5
        assert words in shown[feature]
        assert accepts(np.linspace(x[a], x[b], 50)).all() == (words == "accepts")
    assert page.locator("#pairs a:text('feature')").count() == 2
    ElementTree.fromstring(saved(page, page.locator("button:text('Save as SVG')").click)[1])
