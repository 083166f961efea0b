"""`measure` and `analyze` as users call them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import pmg_dask as pmg
from pmg_dask.analysis.sensitivity import sensitivity_table
from pmg_dask.measures import builtin
from tests.helpers import assert_same, gaussian, rotate, small_run


def test_any_table_of_numbers_will_do():
    x = np.random.default_rng(0).integers(-99, 99, (60, 8))
    expected = pmg.measure(x.astype(float), "tle")
    frame = pd.DataFrame(x)
    forms = [x, x.tolist(), frame, frame.convert_dtypes(), x.astype(">f4"), x.astype("f2")]
    for form in [*forms, np.asfortranarray(x), np.repeat(x, 2, axis=0)[::2]]:
        assert pmg.measure(form, "tle") == pytest.approx(expected)


def test_the_input_is_left_alone(xp):
    x = xp.asarray(gaussian(60, 8))
    before = x.copy()
    pmg.measure(x)
    assert (x == before).all()


def test_only_what_is_named_is_computed(monkeypatch):
    monkeypatch.delattr(builtin, "sparse_graphs")
    assert list(pmg.measure(gaussian(60, 8), "curvature,tle")) == ["curvature", "tle"]


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        ([[1, 2], [3, np.nan]], {}, "nan in row 1, column 1"),
        ([[1, 2], [-np.inf, 3]], {}, "-inf in row 1, column 0"),
        ([1, 2, 3], {}, r"shape \(samples, features\), not \(3,\)"),
        (np.empty((0, 3)), {}, r"not \(0, 3\)"),
        ([["a", "b"]], {}, "real numbers"),
        ([[1, 2], [3]], {}, "table of numbers"),
        (np.eye(5) * 1e200, {}, "rescale"),
        (np.eye(5), {"measures": ["tel"]}, "unknown measure 'tel': did you mean 'tle'"),
        (np.eye(5), {"measures": []}, "measures"),
        (np.eye(5), {"taus": 1}, "unknown setting 'taus': did you mean 'tau'"),
        (np.eye(5), {"k": 1}, "setting k: .* from 2 to 256"),
        (np.eye(5), {"curvature_k": 12}, "at least 22, or lower tangent_dim"),
        (np.zeros((30_001, 1)), {}, "stops at 30,000"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(pmg.InputError, match=message):
        pmg.measure(x, **options)


def test_analyze_measures_each_class(xp):
    run = small_run()
    found = pmg.analyze(*map(xp.asarray, run.values())).squeeze()
    for label in range(6):
        rows = run["labels"] == label
        cell = found.sel(label=label)
        assert cell.accuracy == np.mean(run["predictions"][rows] == label)
        assert (cell.n_samples, cell.status) == (50, "done")
        for name, value in pmg.measure(run["embeddings"][rows]).items():
            assert float(cell[name]) == pytest.approx(value, rel=1e-5, nan_ok=True)


def test_labels_stay_as_written():
    names = np.array(["NA", "007", "a/b", "猫", "7", "=1+1"])
    x, labels, predictions = small_run().values()
    by_name = pmg.analyze(x, names[labels], pd.Series(names[predictions]), measures="tle")
    assert set(by_name.label.values) == set(names)
    assert_same(
        by_name, pmg.analyze(x, labels * 1.0, predictions, class_names=names, measures="tle")
    )


def test_classes_that_share_a_name_stay_apart():
    names = ["crane", "crane", "a", "b", "c", "d"]
    found = pmg.analyze(**small_run(), class_names=names, measures="tle")
    assert list(found.label.values) == ["a", "b", "c", "crane (0)", "crane (1)", "d"]


def test_awkward_classes_do_not_disturb_the_others(xp):
    run = small_run(sizes=(50, 50, 50, 50, 50, 1, 20, 50))
    run["embeddings"][run["labels"] == 7] = 3
    found = pmg.analyze(*map(xp.asarray, run.values())).squeeze()
    assert list(found.status.values) == ["done"] * 5 + ["undefined"] * 3
    assert "tle, mle: needs 21 distinct points, and has 20" in found.reason[6].item()
    assert list(found.n_measured.values[:5]) == [50] * 5
    assert found.duplicates[7] == 49
    tle = pmg.correlate(found).sel(measure="tle")
    assert (tle.n_classes, tle.n_left_out) == (5, 3)


def test_unequal_classes_are_compared_at_one_size(xp):
    x, labels, predictions = small_run(sizes=(60, 70, 200, 400, 14)).values()
    found = pmg.analyze(xp.asarray(x), labels, predictions)
    assert found.n_measured.values.ravel().tolist() == [60, 60, 60, 60, 14]
    assert found.comparable.values.ravel().tolist() == [True] * 4 + [False]
    order = np.random.default_rng(0).permutation(len(x))
    turned = pmg.analyze(rotate(x)[order] + 5, labels[order], predictions[order])
    names = found.attrs["measures"].split()
    assert_same(turned[names], found[names], 1e-4)
    whole = pmg.analyze(x, labels, sample_size="all", measures="tle")
    assert whole.tle[0, 0, 3] == pytest.approx(pmg.measure(x[labels == 3])["tle"])


def test_measuring_loads_no_cluster_and_no_cuda():
    script = (
        "import sys, numpy, pmg_dask as pmg; assert 'numba' not in sys.modules;"
        "pmg.measure(numpy.eye(50));"
        "assert not {'cupy', 'torch', 'distributed', 'zarr', 'xarray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_analyze_takes_every_axis():
    axes = {"dataset": "d", "model": "m", "seed": 3, "split": "test", "layer": "pool", "epoch": 7}
    found = pmg.analyze(**small_run(), measures="tle", **axes)
    assert {axis: found[axis].item() for axis in axes} == axes


def test_other_taus_reuse_the_diagrams(computed):
    found = pmg.analyze(
        **small_run(), measures="fine_holes", sensitivity={"fine_tau": [0.02, 0.03]}
    )
    assert len(computed) == 6
    alone = pmg.correlate(pmg.analyze(**small_run(), measures="fine_holes", fine_tau=0.03))
    assert sensitivity_table(found)["pearson_r"].iloc[-1] == pytest.approx(alone.pearson_r.item())


def test_a_failing_measure_is_never_hidden():
    def fussy(x):
        return 1 / int(np.count_nonzero(x[:, 3]))

    with pytest.warns(RuntimeWarning, match="(?s)1 of 6 cells failed.*in fussy.*ZeroDivisionError"):
        found = pmg.analyze(**small_run(), measures=["tle", fussy])
    assert (found.tle.count(), found.fussy.count()) == (6, 5)
    with pytest.raises(ZeroDivisionError):
        pmg.measure(np.zeros((5, 5)), fussy)


@pytest.mark.parametrize(
    ("function", "setting"),
    [
        (pmg.measure, {"sensitivity": True}),
        (pmg.pointwise, {"sample_size": 40}),
        (pmg.pointwise, {"null_cloud": True}),
        (pmg.pointwise, {"measures": "holes"}),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(function, setting):
    with pytest.raises(pmg.InputError, match=f"has no use for {next(iter(setting))}"):
        function(gaussian(60, 8), **setting)
