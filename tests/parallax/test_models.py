import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, OneClassSVM

from pmg_dask.parallax import ModelError, check
from tests.helpers import gaussian
from tests.parallax.shapes import circle, entry_radii, ring

BOTH = np.concatenate([circle(), 0.5 * circle()])
NAMES = np.repeat(["outer", "inner"], 60)
QUICK = {"samples": 7, "max_dim": 1, "directions": 2}


def test_a_classifier_accepts_its_class():
    svc = SVC().fit(BOTH, NAMES)
    result = check(circle(30), svc, label="outer", **QUICK)
    radii = entry_radii(circle(30), lambda z: svc.predict(z) == "outer", 7)
    assert result.edges - result.edges_kept == np.isinf(radii).sum() / 2
    assert result.verdict == "matched"
    assert check(0.5 * circle(), svc, label="inner", **QUICK).verdict == "filled"


def test_a_threshold_tightens_a_classifier():
    knn = KNeighborsClassifier(15).fit(np.concatenate([circle(), 0.2 * circle()]), NAMES)
    loose, tight = (check(circle(), knn, label="outer", threshold=t, **QUICK) for t in (0.2, 0.9))
    assert 0 < tight.edges_kept < loose.edges_kept < 1770


def test_numbered_classes_can_be_named():
    svc = SVC().fit(BOTH, (NAMES == "outer").astype(int))
    assert check(circle(), svc, label="b", class_names=["a", "b"], **QUICK).matched
    assert check(circle(), svc, label="crane (1)", class_names=[b"crane"] * 2, **QUICK).matched
    with pytest.raises(ModelError, match="several classes are named"):
        check(circle(), svc, label="crane", class_names=["crane"] * 2)


def test_an_outlier_detector_accepts_its_inliers():
    band = np.concatenate([r * circle() for r in (0.9, 1, 1.1)])
    detector = make_pipeline(StandardScaler(), OneClassSVM(gamma=2, nu=0.1)).fit(band)
    assert check(circle(), detector, **QUICK).matched


def test_column_names_reach_the_estimator():
    svc = SVC().fit(pd.DataFrame(BOTH, columns=["u", "v"]), NAMES)
    frame = pd.DataFrame(circle(), columns=["u", "v"])
    assert check(frame, svc, label="outer", **QUICK).matched
    with pytest.raises(ModelError, match="feature names"):
        check(frame[["v", "u"]], svc, label="outer")


def test_a_linear_head_is_said_to_equal_rips():
    x, labels = gaussian(90, 4), np.arange(90) % 3
    x += 9 * np.eye(4)[labels]
    result = check(x[labels == 1], LogisticRegression().fit(x, labels), label=1, threshold=0.6)
    assert result.edges_kept == result.edges
    assert "The model is linear, so its regions are convex and parallax equals Rips" in repr(result)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (SVC(), {"label": "outer"}, "not fitted"),
        (SVC().fit(BOTH, NAMES), {}, "say which one"),
        (SVC().fit(BOTH, NAMES), {"label": "outr"}, "did you mean 'outer'"),
        (SVC().fit(BOTH, NAMES), {"label": "outer", "threshold": 0.5}, "no probabilities"),
        (SVC().fit(BOTH, NAMES), {"label": "outer", "device": "cuda"}, "only a torch module"),
        (SVC().fit(np.tile(BOTH, 2), NAMES), {"label": "outer"}, "expecting 4 features"),
        (LocalOutlierFactor().fit(BOTH), {}, "novelty=True"),
        (LinearRegression().fit(BOTH, BOTH[:, 0]), {}, "neither a classifier"),
    ],
)
def test_an_unusable_estimator_is_refused(model, arguments, message):
    with pytest.raises(ModelError, match=message):
        check(circle(), model, **arguments)


def test_nan_weights_are_not_taken_for_a_class():
    diverged = MLPClassifier(4).partial_fit(BOTH, NAMES, classes=["inner", "outer"])
    diverged.coefs_[-1][:] = np.nan
    with pytest.raises(ModelError, match="NaN"):
        check(circle(), diverged, label="inner")


def test_a_function_gets_the_kind_of_array_that_the_data_is(xp):
    def accepts(points):
        assert isinstance(points, xp.ndarray)
        return ring(0.8)(points)

    result = check(xp.asarray(circle()), accepts, path="diagonal")
    assert (result.edges_kept, result.verdict) == (720, "matched")
    assert result.diagonal.lower[1][0, 1] == pytest.approx(0.9165, abs=0.01)


def test_importing_parallax_leaves_torch_alone():
    code = "import sys, pmg_dask.parallax.adapters.loading; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
