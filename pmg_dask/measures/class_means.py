"""Each class against the means of all the others: few-shot learning and neural collapse.

Classes are read one at a time, twice: for their means, and then along the lines between those.
"""

import numpy as np

from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import RunView
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Cost, WholeRun

MOST_CLASSES = 10_000
"""For `few_shot_snr`, which keeps a number for each pair of classes."""

_OF_COLLAPSE = ("nc1", "nc2_norm", "nc2_angle", "nearest_mean_error")


def _means(run: RunView) -> np.ndarray:
    return np.array([run.cloud(c).mean(axis=0, dtype=np.float64) for c in range(len(run.sizes))])


def _lacking(run: RunView, names: tuple[str, ...], reason: str) -> list[Outcome]:
    return [Outcome({}, dict.fromkeys(names, reason))] * len(run.classes)


def _few_shot_snr(run: RunView, settings: Settings) -> list[Outcome]:
    """Equation 1 of Sorscher, Ganguli and Sompolinsky (2022), averaged over the other classes."""
    count, shots = len(run.sizes), settings.shots
    if not 2 <= count <= MOST_CLASSES:
        return _lacking(run, ("few_shot_snr",), f"needs a run of 2 to {MOST_CLASSES:,} classes")
    means = _means(run)
    variances, squares = np.empty((2, count))  # Σλ and Σλ² of each covariance
    along = np.empty((count, count))  # [a, b]: the variance of a's rows times (mean a − mean b)
    for c in range(count):
        centred = run.cloud(c) - means[c]
        n, p = centred.shape
        gram = centred.T @ centred if n > p else centred @ centred.T
        variances[c], squares[c] = np.trace(gram) / n, (gram**2).sum() / n**2
        lines = means - means[c]
        products = lines @ gram * lines if n > p else (lines @ centred.T) ** 2
        along[c] = products.sum(axis=1) / n
    outcomes = []
    for a in run.classes:
        # The paper's form, with its top and bottom multiplied by the class's variance.
        signal = ((means - means[a]) ** 2).sum(axis=1) + (variances - variances[a]) / shots
        noise = np.sqrt(squares[a] / shots + along[:, a] / shots + along[a])
        if variances[a] > 0:
            ratios = np.delete(signal, a) / (2 * np.delete(noise, a))
            outcomes.append(Outcome({"few_shot_snr": float(ratios.mean())}))
        else:
            outcomes.append(Outcome({}, {"few_shot_snr": "needs 2 distinct points, and has 1"}))
    return outcomes


def _collapse(run: RunView, settings: Settings) -> list[Outcome]:
    """Each class's term of the measures of Papyan, Han and Donoho (2020)."""
    if (count := len(run.sizes)) < 2:
        return _lacking(run, _OF_COLLAPSE, "needs a run of two or more classes")
    means = _means(run)
    centre = means.mean(axis=0)
    means -= centre
    _, singular, axes = np.linalg.svd(means, full_matrices=False)
    kept = singular > 1e-7 * singular[0]
    whitening = axes[kept].T / singular[kept]  # times its transpose, it is Σ_B⁺ / classes
    lengths = np.linalg.norm(means, axis=1)
    outcomes = []
    for c in run.classes:
        x = run.cloud(c) - centre
        wrong = sum(
            int(((block @ means.T - lengths**2 / 2).argmax(axis=1) != c).sum())
            for block in np.array_split(x, len(x) * count // 2**22 + 1)
        )
        with np.errstate(all="ignore"):  # a mean at the centre has no direction
            cosines = np.delete(means @ means[c] / (lengths * lengths[c]), c)
            values = (
                (((x - means[c]) @ whitening) ** 2).sum() / len(x),
                lengths[c] / lengths.mean() - 1,
                np.abs(cosines + 1 / (count - 1)).mean(),
                wrong / len(x),
            )
        outcomes.append(Outcome(dict(zip(_OF_COLLAPSE, map(float, values), strict=True))))
    return outcomes


def _against_means(n: int, p: int, classes: int) -> Cost:
    return Cost(1e-8 * n * p + 1e-10 * n * p * (p + classes), 8 * classes * (4 * p + classes))


FEW_SHOT = WholeRun(
    name="few_shot",
    version=1,
    measures={"few_shot_snr": "Signal-to-noise ratio of few-shot learning against other classes"},
    parameters=("shots",),
    function=_few_shot_snr,
    run_cost=_against_means,
)

COLLAPSE = WholeRun(
    name="collapse",
    version=1,
    measures={
        "nc1": "Neural collapse: variance within the class, against that between the means",
        "nc2_norm": "Neural collapse: how much longer the class's centred mean is than the average",
        "nc2_angle": "Neural collapse: how far its cosines with other means are from a simplex's",
        "nearest_mean_error": "Neural collapse: share of rows that are nearer another class's mean",
    },
    function=_collapse,
    run_cost=_against_means,
)
