"""The estimators of dimension, as scikit-learn's users meet them."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import pmg_dask as pmg
from pmg_dask.estimators import GRIDE, MLE, TLE, TwoNN
from tests.helpers import gaussian


@pytest.mark.filterwarnings("ignore:.* is undefined", "ignore:Skipping check")
@pytest.mark.parametrize("kind", [TLE, MLE, GRIDE, TwoNN])
def test_each_passes_scikit_learns_checks_and_equals_its_measure(kind):
    check_estimator(kind())
    x, name = gaussian(200, 6), kind.__name__.lower()
    fitted = make_pipeline(StandardScaler(), kind()).fit(x)[-1]
    assert fitted.dimension_ == pytest.approx(pmg.measure(x / x.std(axis=0), name)[name], 1e-4)


def test_too_few_rows_give_no_number_and_say_why():
    with pytest.warns(UserWarning, match="needs 31 distinct points, and has 25"):
        assert np.isnan(TLE(k=30).fit(gaussian(25, 4)).dimension_)
