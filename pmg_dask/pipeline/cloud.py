"""Measuring one cloud in memory, with no cluster and no files."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from pmg_dask._base.arrays import Array, as_embeddings, namespace, on_gpu, to_host
from pmg_dask._base.devices import on_own_device
from pmg_dask._base.reference import described
from pmg_dask.errors import InputError
from pmg_dask.geometry import shape
from pmg_dask.geometry.distances import Distances, try_distances
from pmg_dask.geometry.stacking import Stack, stack
from pmg_dask.measures import engine
from pmg_dask.measures.auto_k import choose_k
from pmg_dask.measures.builtin import CURVATURE, DIAGRAM, DIMENSION, MLE_ALONE, bars_of, catalogue
from pmg_dask.measures.sampling import normalized
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import CloudInfo
from pmg_dask.pipeline.loop import InProcess, Workload
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.recipe import Measures, Recipe
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import OneCloud
from pmg_dask.topology.graph import Graph
from pmg_dask.topology.homology import bars
from pmg_dask.topology.spanning import tree_lengths

_OF_A_STUDY = "measures", "sensitivity", "intervals", "purity_k", "neighbour_rows", "shots"
_OF_A_CLOUD = [name for name in Settings.model_fields if name not in _OF_A_STUDY]
_AT_A_POINT = ["k", "curvature_k", "tangent_dim", "normalize"]

H2_UP_TO = 1000
"""The most points whose H2 is computed. It takes all the edges, and time that grows as n⁴."""


class Measurement(dict[str, float]):
    """A value per measure. An undefined one is NaN, and `reasons` says why."""

    reasons: dict[str, str]
    duplicates: float = 0
    """How many points were merged with another."""


@described(Settings, _OF_A_CLOUD, catalogue=catalogue())
@on_own_device
def measure(x: Any, measures: Measures = None, **settings: Any) -> Measurement:
    """Measure one cloud of points, with no cluster and no files.

    Parameters
    ----------
    x : array_like of shape (points, features)
        A NumPy, CuPy or torch array, or a DataFrame. One that is on a GPU is measured there.
    measures : str or list, optional
        Names, and functions of your own from a cloud to a number. Only what they need is
        computed. ``"default"`` stands for the usual ones, which are also taken if this is unset.
        The notes list the names.
    {settings}

    Returns
    -------
    dict of str to float
        A value for each measure. One that is undefined is NaN, and the result's ``reasons``
        says why. Its ``duplicates`` counts the points that were merged with another.

    Notes
    -----
    These are the measures. Those that compare classes need `analyze` or `sweep`.

    {catalogue}

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> angles = np.arange(60) * 2 * np.pi / 60
    >>> x = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> pmg.measure(x, ["holes"])
    {'holes': 1.0}
    >>> pmg.measure(x[:10], "tle").reasons
    {'tle': 'needs 21 distinct points, and has 10'}
    """
    parsed = _parse(settings, _OF_A_CLOUD, "measure")
    asked: Any = tuple(measures) if isinstance(measures, list) else measures
    names = asked if isinstance(asked, tuple) else [asked or ""]
    if all(isinstance(name, str) and ":" not in name for name in names):
        recipe = _built_in_for_one_cloud(parsed, asked)
    else:
        recipe = _for_one_cloud(parsed, measures)
    x = as_embeddings(x)
    run = Run({}, x.shape[1], [""], [len(x)], [None], [""], digest="", held_out=False)
    whole = recipe.settings.sample_size == "equal"  # one cloud is its own common size
    plan = Plan([run], recipe, fixed_sizes=[None] if whole else None)
    workload = Workload(plan.with_k_chosen(lambda cell: x), screen=False)
    workload.run(InProcess(OneCloud(x), on_gpu(x), on_error=_raise))
    tally = workload.tally
    result = Measurement({name: float(tally.values[name][0]) for name in recipe.meanings})
    result.reasons = {name: why for each in tally.reasons()[0] for name, why in each.items()}
    if (merged := float(tally.values["duplicates"][0])) > 0:
        result.duplicates = merged
    return result


@on_own_device
def diagram(x: Any, dim: int = 1, *, normalize: bool = False) -> np.ndarray:
    """Compute the exact persistence diagram of a cloud's Vietoris–Rips filtration.

    Parameters
    ----------
    x : array_like of shape (points, features)
        A NumPy, CuPy or torch array, or a DataFrame. One that is on a GPU is measured there.
    dim : {0, 1, 2}, default 1
        Clusters, loops or cavities. 2 takes up to 1,000 points, and the others 30,000.
    normalize : bool, default False
        Scale each row to length 1 first.

    Returns
    -------
    ndarray of shape (bars, 2)
        Births and deaths in edge lengths, longest bar first, accurate to float32. One bar of
        dimension 0 never dies.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> angles = np.arange(60) * 2 * np.pi / 60
    >>> x = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> pmg.diagram(x).round(2)
    array([[0.1 , 1.73]])
    """
    recipe = _for_diagrams(normalize)
    x = as_embeddings(x)
    recipe.check_size(len(x), "the cloud")
    if dim == 1:
        (result,) = engine.run([x], [CloudInfo(len(x), gpu=on_gpu(x))], [DIAGRAM], recipe.settings)
        return bars_of(engine.finish(DIAGRAM, result[DIAGRAM.name][0]))
    if dim not in (0, 2):
        raise InputError(f"dim must be 0, 1 or 2, not {dim!r}")
    if dim == 2 and len(x) > H2_UP_TO:
        raise InputError(f"the cloud has {len(x):,} points, and H2 stops at {H2_UP_TO:,}")
    stacked, between, _ = _distinct(x, normalize, 0, keep_matrix=True, single=True)
    n, matrix = int(stacked.sizes[0]), to_host(between.matrix)[0]
    if dim == 0:
        pairs = np.column_stack([np.zeros(n), np.append(tree_lengths(matrix, n), np.inf)])
    else:
        matrix = np.triu(matrix[:n, :n], 1)
        low, high = np.nonzero((matrix > 0) & (matrix <= (matrix + matrix.T).max(axis=1).min()))
        # Past that length, the complex is a cone.
        pairs = bars(Graph(n, low, high, matrix[low, high]), dim)[dim]
    lengths = np.sqrt(pairs) * stacked.units[0]
    return lengths[np.argsort(lengths[:, 0] - lengths[:, 1], kind="stable")]


@described(Settings, _AT_A_POINT)
@on_own_device
def pointwise(x: Any, **settings: Any) -> dict[str, np.ndarray]:
    """Measure dimension and curvature at each point of a cloud.

    Parameters
    ----------
    x : array_like of shape (points, features)
        A NumPy, CuPy or torch array, or a DataFrame. One that is on a GPU is measured there.
    {settings}

    Returns
    -------
    dict of str to ndarray of shape (points,)
        The values that `measure` averages, with NaN for a row that was merged with another, or
        whose fit is degenerate.
        ``curvature_size`` is what ``curvature`` discounts by the mean ``curvature_fit``.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> local = pmg.pointwise(np.random.default_rng(0).random((500, 2)))
    >>> local["tle"].shape, round(local["tle"].mean())
    ((500,), 2)
    """
    x = as_embeddings(x)
    parsed = _parse(settings, _AT_A_POINT, "pointwise")
    if parsed.k == "auto":
        parsed = parsed.changed(k=choose_k([x], parsed))
    steps = DIMENSION, CURVATURE
    k = max(step.neighbours(parsed) for step in steps)
    stacked, between, kept = _distinct(x, parsed.normalize, k, keep_matrix=False)
    if len(kept) <= k:
        raise InputError(f"the cloud needs {k + 1} distinct points, and has {len(kept)}")
    values, curvatures = engine.at_points(steps, stacked, between, parsed)
    names = {"paper": "paper_curvature", "size": "curvature_size", "fit": "curvature_fit"}
    names |= {"det": "gaussian_curvature", "mean": "mean_curvature", "concavity": "concavity"}
    values |= {names[name]: each for name, each in curvatures.items()}
    result = {name: np.full(len(x), np.nan) for name in values}
    for name, each in values.items():
        result[name][kept[to_host(stacked.rows[0])]] = each[0]
    return result


def shape_similarity(x: Any, y: Any, axes: int = 5) -> float:
    """Say how alike the principal axes of two clouds are.

    Parameters
    ----------
    x, y : array_like of shape (points, features)
        Two clouds with the same features.
    axes : int, default 5
        How many axes to compare, longest first.

    Returns
    -------
    float
        The mean absolute cosine between axes of equal rank: 1 if the clouds lie the same way.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> x = np.random.default_rng(0).normal(size=(200, 3)) * [4, 2, 1]
    >>> round(pmg.shape_similarity(x, 3 * x + 7), 3)
    1.0
    """
    first, second = (shape.principal_axes(to_host(as_embeddings(c)), axes) for c in (x, y))
    if first.shape[1] != second.shape[1]:
        raise InputError(f"the clouds have {first.shape[1]} and {second.shape[1]} features")
    cosines = [abs(a @ b) for a, b in zip(first, second, strict=False)]
    return float(np.mean(cosines)) if cosines else math.nan


def _parse(settings: dict[str, Any], usable: list[str], function: str) -> Settings:
    """A setting that would change nothing is refused, since the caller expects something of it."""
    parsed = Settings.parse(settings)
    for name in settings.keys() - usable:
        if getattr(parsed, name) != Settings.model_fields[name].default:
            raise InputError(f"{function} has no use for {name}: it takes {', '.join(usable)}")
    return parsed


@lru_cache(16)  # making a recipe takes a tenth of the time of a small cloud
def _built_in_for_one_cloud(settings: Settings, measures: Measures) -> Recipe:
    recipe = _for_one_cloud(settings, measures)
    if recipe.names.get(DIMENSION.name) == ["mle"]:
        return Recipe(recipe.settings, [MLE_ALONE])
    return recipe


@lru_cache(2)
def _for_diagrams(normalize: bool) -> Recipe:
    return Recipe(Settings(measures=("holes",), normalize=normalize))


def _for_one_cloud(settings: Settings, measures: Measures) -> Recipe:
    """The defaults are cut down to those that one cloud has."""
    recipe = Recipe.of(settings, measures)
    steps = [*recipe.across_classes, *recipe.whole_run]
    across = {name for step in steps for name in recipe.names[step]}
    if asked := across.intersection(recipe.settings.measures or ()):
        raise InputError(f"{asked.pop()} compares classes with each other: use analyze")
    if not across:
        return recipe
    return recipe.changed(measures=[name for name in recipe.meanings if name not in across])


def _raise(cell: str, error: Exception) -> None:
    raise error


def _distinct(
    x: Array, normalize: bool, k: int, keep_matrix: bool, single: bool = False
) -> tuple[Stack, Distances, np.ndarray]:
    """The distances among a cloud's distinct points, and which rows those are."""
    xp = namespace(x)
    x, rows = normalized(x) if normalize else (x, np.arange(len(x)))
    while True:
        stacked = stack([x], xp, single and engine.gains_from_single(x.shape[1], xp))
        if (between := try_distances(stacked, k, keep_matrix)) is None or between.too_fine[0]:
            single = False
            continue
        if not (distinct := engine.distinct_rows(stacked, between)):
            return stacked, between, rows
        x, rows = x[xp.asarray(distinct[0])], rows[distinct[0]]
