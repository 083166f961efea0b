"""The steps of the diagnosis. A sweep takes them whenever it measures `purity`."""

from pmg_dask.diagnosis.answers import ANSWERS_BY_ROW
from pmg_dask.diagnosis.clusters import CLUSTERS
from pmg_dask.diagnosis.confusion_matrix import CONFUSION_MATRIX
from pmg_dask.diagnosis.duplicates import DUPLICATES
from pmg_dask.diagnosis.label_errors import LABEL_ERRORS, LABEL_NOISE
from pmg_dask.diagnosis.outliers import OUTLIERS
from pmg_dask.diagnosis.risk import RISK

DIAGNOSIS = [
    RISK,
    CLUSTERS,
    CONFUSION_MATRIX,
    ANSWERS_BY_ROW,
    LABEL_ERRORS,
    LABEL_NOISE,
    DUPLICATES,
    OUTLIERS,
]
