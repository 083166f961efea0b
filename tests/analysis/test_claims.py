"""Verdicts and findings, in studies whose truth is known."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import pmg_dask as pmg
from pmg_dask.analysis.groups import mean_over_seeds
from pmg_dask.report.findings import findings
from pmg_dask.report.view import ResultsView
from tests.analysis.test_correlation import results
from tests.helpers import command, gaussian, import_study, refused, small_run, study

BASELINES = "variance", "participation_ratio", "nearest_mean_distance", "cdnv"


def noise(count, seed=0, classes=100, models=1):
    return np.random.default_rng(seed).normal(size=(count, models, 1, classes))


def text_of(dataset, **options):
    return "\n".join(findings(ResultsView(dataset, **options)))


def verdict_of(dataset, measure="tle", **options):
    return pmg.verdicts(dataset, **options).set_index("measure")["verdict"][measure]


def test_each_of_the_four_verdicts():
    y, a, b, c, d, e, f = noise(7)
    baselines = {"variance": a, "participation_ratio": b, "nearest_mean_distance": c}
    baselines["cdnv"] = cdnv = -y + 0.5 * d
    cases = {
        "holds": -y + 0.5 * e,
        "explained by simpler measures": cdnv + 0.3 * e,
        "not found": f,
        "reversed": y + e,
    }
    for verdict, tle in cases.items():
        dataset = results(y, tle=tle, **baselines)
        assert verdict_of(dataset) == verdict
        assert text_of(dataset).startswith(f"The paper's claim on dimension: {verdict}.")
    explained = results(y, tle=cases["explained by simpler measures"], **baselines)
    assert verdict_of(explained, controls="variance,nearest_mean_distance") == "holds"
    with pytest.raises(pmg.InputError, match="did you mean 'cdnv'"):
        pmg.verdicts(explained, controls="cdvn")


def test_few_classes_do_not_explain_a_relation_away():
    y, e, *others = noise(6, seed=0, classes=8)
    dataset = results(y, tle=-y + 0.4 * e, **dict(zip(BASELINES, others, strict=True)))
    assert verdict_of(dataset) == "holds"
    assert "too few classes to tell whether it remains" in text_of(dataset)


def test_the_partial_r_and_the_added_r2_match_scikit_learn():
    y, *values = noise(8) + noise(1, seed=1)
    names = ["tle", "paper_curvature", "fine_holes", *BASELINES]
    row = pmg.verdicts(results(y, **dict(zip(names, values, strict=True)))).iloc[0]
    y, x = y.ravel(), np.reshape(values, (7, -1)).T
    simple, full = (
        r2_score(y, cross_val_predict(LinearRegression(), each, y, cv=LeaveOneOut()))
        for each in (x[:, 3:], x)
    )
    assert (row["controls_r2"], row["added_r2"]) == pytest.approx((simple, full - simple))
    left = [
        each - LinearRegression().fit(x[:, 3:], each).predict(x[:, 3:]) for each in (y, x[:, 0])
    ]
    assert row["partial_r"] == pytest.approx(np.corrcoef(left)[0, 1])


def test_a_null_cloud_that_correlates_as_well_explains_it():
    y, a, b = noise(3)
    dataset = results(y, tle=-y + a, null_tle=-y + b)
    assert verdict_of(dataset) == "explained by simpler measures"
    assert "covariance alone accounts for it" in text_of(dataset)
    assert verdict_of(results(y, tle=-y + a, null_tle=b)) == "holds"


def test_one_class_that_decides_an_r_is_named():
    y, x = noise(2)
    y[..., 17], x[..., 17] = -6, 30
    found = pmg.correlate(dataset := results(y, tle=x)).squeeze()
    assert (found.ci_high < 0) & (found.decided_by == "17")
    others = [np.delete(each, 17) for each in (x, y)]
    assert found.r_without == pytest.approx(np.corrcoef(others)[0, 1])
    assert verdict_of(dataset) == "not found"
    assert "Leaving out the class '17' takes the r of tle from" in text_of(dataset)


def test_a_measure_that_most_classes_lack_is_in_no_finding_and_no_chart():
    y, a, b = noise(3)
    rare = np.where(np.arange(100) < 4, -y + 0.01 * b, np.nan)
    dataset = results(y, tle=-y + a, paper_curvature=rare)
    assert pmg.correlate(dataset).pearson_r.sel(measure="paper_curvature") < -0.99
    assert verdict_of(dataset, "paper_curvature") == "not judged"
    assert "-1.00" not in text_of(dataset)
    charts = pmg.figures(dataset)
    assert list(charts) == ["correlations", "scatter_tle"]
    assert "paper_curvature" not in charts["correlations"].to_json()


def test_a_scatter_has_exactly_the_points_of_its_r():
    rng = np.random.default_rng(0)
    y, x = rng.normal(size=(2, 1, 3, 40))
    x[rng.random(x.shape) < 0.5] = np.nan
    dataset = results(y, tle=x)
    dataset["comparable"][:] = rng.random(x.shape) < 0.8
    (points,) = pmg.figures(dataset)["scatter_tle"].to_dict()["datasets"].values()
    found, points = pmg.correlate(dataset).squeeze(), pd.DataFrame(points)
    assert len(points) == found.n_classes < 40
    assert points["tle"].corr(points["accuracy"]) == pytest.approx(found.pearson_r.item())


def test_seeds_offsets_are_taken_off_before_averaging():
    rng = np.random.default_rng(0)
    classes, counted = rng.normal(size=30), rng.random((4, 30)) < 0.6
    counted[0] = True
    means = mean_over_seeds(classes + np.array([[3], [-1], [-2], [0]]), counted)
    np.testing.assert_allclose(means, classes)


def test_models_are_counted_and_not_their_runs():
    y, a, b = noise(3, models=3)
    y = y[:1] + 0.3 * y
    one = results(y, tle=-y + a)
    two_datasets = xr.concat([one, results(y, tle=-y + b)], pd.Index(["x", "y"], name="dataset"))
    text = text_of(two_datasets)
    assert "6 models" not in text
    for name in "xy":
        assert f"On {name}: The paper's claim on dimension: holds in all 3 models." in text
    assert "so they are not independent replications" in text
    assert "replications" not in text_of(results(a, tle=-a + b))


def test_training_geometry_leads_and_the_same_rows_are_owned_up_to():
    runs = [small_run(i, (50,) * 10) | {"split": s} for i, s in enumerate(["test", "train"])]
    both = study(runs, measures="tle")
    assert pmg.verdicts(both)["split"].tolist() == ["train"]
    assert "geometry on train, accuracy on test" in text_of(both)
    assert "models" not in text_of(both)
    assert "same rows" not in text_of(both)
    assert "from the same rows, which inflates r" in text_of(study(runs[:1], measures="tle"))
    table = pmg.analyze(**small_run(), accuracy=np.linspace(0.9, 0.4, 6), measures="tle")
    assert "same rows" not in text_of(table)


def test_each_model_has_its_own_last_layer_and_epoch():
    layers = {"a": ["stem", "neck", "body"], "b": ["stem", "body", "neck"]}
    runs = [
        small_run() | {"model": model, "layer": layer, "depth": depth, "epoch": epoch}
        for model, names in layers.items()
        for depth, layer in enumerate(names)
        for epoch in ([9, 10] if model == "a" else [9])
    ]
    dataset = study(runs, measures="tle")
    leads = pmg.verdicts(dataset)[["model", "layer", "epoch"]].values.tolist()
    assert leads == [["a", "body", 10], ["b", "neck", 9]]
    assert "layer body for a, layer neck for b, epoch 10 for a, epoch 9 for b" in text_of(dataset)
    curve = ResultsView(dataset).curves("layer").sort_values("step")
    assert curve.groupby("line")["at"].agg(list).to_dict() == layers


def test_layers_of_unknown_order_have_no_last_until_import_is_told(tmp_path, client):
    files = [tmp_path / f"{layer}.npz" for layer in ("stem", "block", "head")]
    for seed, file in enumerate(files):
        np.savez(file, **small_run(seed))
    importing = (
        "import",
        *files,
        "--pattern",
        "{layer}.npz",
        "--model",
        "m",
        "--store",
        tmp_path / "s",
    )

    def last_layers(*options):
        assert command(*importing, *options).code == 0
        found = pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="tle", progress=False)
        return pmg.verdicts(found)["layer"].tolist(), text_of(found)

    layers, text = last_layers()
    assert sorted(layers) == ["block", "head", "stem"]
    assert "The order of the layers of m is unknown" in text
    assert "At layer stem: dimension" in text
    assert last_layers("--layer-order", "stem,head,block")[0] == ["block"]
    assert last_layers("--layer-order", "stem,block,head")[0] == ["head"]  # a correction
    assert last_layers()[0] == ["head"]
    assert "lacks the layer 'block'" in refused(*importing, "--layer-order", "stem,head")


@pytest.mark.slow
def test_the_cifar100_study_is_explained_by_the_baselines(data, tmp_path, client):
    out = tmp_path / "r"
    pmg.sweep(import_study(data, tmp_path / "s"), out, client, progress=False, null_cloud=True)

    def of_tle(*options):
        table = pd.read_csv(
            io.StringIO(command("export", out, "--table", "verdicts", *options).out)
        )
        return table[table["measure"] == "tle"]

    assert of_tle()["partial_r"].tolist() == pytest.approx([-0.04, 0.06, -0.02], abs=0.006)
    assert set(of_tle()["verdict"]) == {"explained by simpler measures"}
    assert of_tle()["null_r"].iloc[0] == pytest.approx(-0.616, abs=0.002)
    two = of_tle("--controls", "variance,nearest_mean_distance")
    assert two["partial_r"].tolist() == pytest.approx([-0.33, -0.36, -0.12], abs=0.006)


def study_with_no_relation(seed):
    """One Gaussian everywhere. Accuracy follows the distinct rows, the seed and the damage."""
    rng = np.random.default_rng(seed)
    distinct = rng.integers(35, 120, 24)
    damaged = rng.random(24) < 0.2
    runs = []
    for run, (classes, share) in enumerate([(24, 1), (12, 0.7)]):
        clouds = []
        for label in range(classes):
            x = gaussian(int(share * distinct[label]) + 10, 16, rng) + 1
            x = x[np.arange(130) % len(x)] * (
                1 + rng.choice([0, 1e-3]) * rng.normal(size=(130, 16))
            )
            clouds.append(np.vstack([x, 100 * x[:1]]) if damaged[label] else x)
        accuracy = 0.4 + distinct / 300 - 0.1 * damaged - 0.2 * run + rng.normal(0, 0.02, 24)
        labels = np.repeat(np.arange(classes), list(map(len, clouds)))
        runs.append(
            {"embeddings": np.concatenate(clouds), "labels": labels}
            | {"accuracy": accuracy[:classes], "seed": run}
        )
    return study(runs)


@pytest.mark.slow
def test_false_findings_stay_near_one_in_twenty():
    tables = [pmg.verdicts(study_with_no_relation(seed)) for seed in range(200)]
    false = [not set(table["verdict"]) <= {"not found", "not judged"} for table in tables]
    assert 0.01 <= np.mean(false) <= 0.08
    judged = pd.concat(tables).query("claim != ''")
    assert (judged["p_value"] <= 0.05).mean() == pytest.approx(0.05, abs=0.025)
    assert judged.groupby("measure")["pearson_r"].mean().abs().max() < 0.05
