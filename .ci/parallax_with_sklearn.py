"""scikit-learn's estimators are recognised by an interface that its older releases lack."""

import numpy as np
from sklearn.svm import SVC

from pmg_dask.parallax import check

angles = np.arange(60) * 2 * np.pi / 60
circle = np.column_stack([np.cos(angles), np.sin(angles)])
classifier = SVC().fit(np.concatenate([circle, circle / 2]), [1] * 60 + [0] * 60)
assert check(circle, classifier, label=1, samples=3, max_dim=1).verdict == "matched"
