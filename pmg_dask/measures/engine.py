"""Clouds in, raw results out: `run` on either device, then `finish` on a CPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np

from pmg_dask._base.arrays import Array, device_namespace, namespace, to_host
from pmg_dask.geometry.batch import Batch, stack
from pmg_dask.geometry.distances import DENSE_UP_TO, TILE, Distances, distances
from pmg_dask.geometry.moments import moments
from pmg_dask.geometry.neighbourhoods import neighbourhoods
from pmg_dask.measures.sampling import samples
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Local, Raw, Step, Subject
from pmg_dask.topology.graph import LEVELS, sparse_graphs

CPU_BATCH_BYTES = 2**23  # stays in cache
GPU_BATCH_BYTES = 2**31


def working_bytes(n: int, p: int, holes: bool) -> int:
    """About the most memory that one cloud needs while it is measured."""
    side = n + 63 if holes or n <= DENSE_UP_TO else TILE
    pairs = side**2 * (4 + holes * (LEVELS + 3) / 8) + 16 * min(n, TILE) ** 2
    return int(16 * n * p + pairs + 2000 * n)


def passes(steps: Sequence[Step]) -> list[list[Step]]:
    """Groups of steps for `run`. Those of a group share one distance computation."""
    groups: dict[object, list[Step]] = {}
    for step in steps:
        groups.setdefault(step.name if step.of_cloud else step.null, []).append(step)
    return list(groups.values())


def run(
    clouds: Sequence[Array], subjects: Sequence[Subject], steps: Sequence[Step], settings: Settings
) -> list[dict[str, list[Raw]]]:
    """For each cloud and each step of one pass, the result of each draw."""
    first = steps[0]
    drawn = [samples(x, about, first, settings) for x, about in zip(clouds, subjects, strict=True)]
    if first.of_cloud:
        return [
            {first.name: [_of_cloud(first, x, about, settings) for x in each]}
            for each, about in zip(drawn, subjects, strict=True)
        ]
    xp = device_namespace(subjects[0].gpu)
    found = iter(geometry([x for each in drawn for x in each], steps, settings, xp))
    results = [[next(found) for _ in each] for each in drawn]
    return [{step.name: [raws[step.name] for raws in each] for step in steps} for each in results]


def finish(step: Step, raw: Raw) -> Raw:
    return step.finish(raw) if step.finish and not {"undefined", "failed"} & raw.keys() else raw


def _of_cloud(step: Step, x: Array, subject: Subject, settings: Settings) -> Raw:
    if not step.of_cloud or len(x) < step.least:
        return {"undefined": f"needs {step.least} points, and has {len(x)}"}
    return step.of_cloud(to_host(x), subject, settings)


def geometry(
    clouds: Sequence[Array], steps: Sequence[Step], settings: Settings, xp: ModuleType
) -> list[dict[str, Raw]]:
    """For each cloud, the result of each step that comes from the distances."""
    budget = CPU_BATCH_BYTES if xp is np else GPU_BATCH_BYTES
    results: dict[int, dict[str, Raw]] = {}
    for group in _similar(clouds, any(step.graph for step in steps), budget):
        found = _measure([clouds[i] for i in group], steps, settings, xp)
        results.update(zip(group, found, strict=True))
    return [results[i] for i in range(len(clouds))]


def _similar(clouds: Sequence[Array], holes: bool, budget: int) -> Iterator[list[int]]:
    """Groups of clouds that fit the budget together, and need little padding."""
    group: list[int] = []
    for i in sorted(range(len(clouds)), key=lambda i: clouds[i].shape[::-1], reverse=True):
        if group:
            n, p = clouds[group[0]].shape
            full = (len(group) + 1) * working_bytes(n, p, holes) > budget
            if full or clouds[i].shape[1] != p or len(clouds[i]) < 0.75 * n:
                yield group
                group = []
        group.append(i)
    yield group


def _measure(
    clouds: Sequence[Array], steps: Sequence[Step], settings: Settings, xp: ModuleType
) -> list[dict[str, Raw]]:
    results, distinct = _measure_distinct(stack(clouds, xp), steps, settings)
    if distinct:  # rare, and only known once the diameter is: start again without the repeats
        merged = [clouds[i][namespace(clouds[i]).asarray(rows)] for i, rows in distinct.items()]
        for i, result in zip(distinct, _measure(merged, steps, settings, xp), strict=True):
            for raw in result.values():
                raw["duplicates"] += len(clouds[i]) - len(distinct[i])
            results[i] = result
    return results


def distinct_rows(batch: Batch, found: Distances) -> dict[int, np.ndarray]:
    """For each cloud that has coinciding points, the given rows to keep."""
    return {
        int(i): np.sort(to_host(batch.rows[i])[:size][~found.repeated[i, :size]])
        for i in np.flatnonzero(found.repeated.any(axis=1))
        for size in [batch.sizes[i]]
    }


def at_points(
    batch: Batch, found: Distances, steps: Sequence[Local], settings: Settings
) -> list[dict[str, np.ndarray]]:
    """For each step, its values by name, of shape (clouds, n)."""
    blocks: list[list[Array]] = [[] for _ in steps]
    for around in neighbourhoods(batch, found) if steps else ():
        for each, step in zip(blocks, steps, strict=True):
            each.append(step.at_points(around, settings))
    results = []
    for each, step in zip(blocks, steps, strict=True):
        rows = to_host(namespace(each[0]).concatenate(each, axis=1)).reshape(-1, *batch.rows.shape)
        squared = to_host(found.radii[:, :, step.neighbours(settings) - 1])
        radii = np.sqrt(squared, dtype=np.float64) * batch.units[:, None]
        with np.errstate(all="ignore"):  # padding has no sensible values
            results.append(step.named(rows, radii))
    return results


def _averages(values: dict[str, np.ndarray], step: Local, sizes: np.ndarray) -> list[Raw]:
    """All clouds at once: many small NumPy calls would keep a GPU worker's threads waiting."""
    stacked = np.array(list(values.values()))
    counted = np.arange(stacked.shape[2]) < sizes[:, None]
    if step.exception:
        counted &= np.isfinite(stacked).all(axis=0)
    counts = counted.sum(axis=1)
    with np.errstate(all="ignore"):
        means = (np.where(counted, stacked, 0).sum(axis=2) / counts).T.tolist()
    nothing = {"undefined": f"every point is {step.exception}"}
    return [
        dict(zip(values, x, strict=True)) if n else nothing
        for x, n in zip(means, counts, strict=True)
    ]


def _measure_distinct(
    batch: Batch, steps: Sequence[Step], settings: Settings
) -> tuple[list[dict[str, Raw]], dict[int, np.ndarray]]:
    """Results for the clouds whose points all differ, and the rows to keep of the others."""
    sizes = batch.sizes.tolist()
    least = {step.name: step.least_points(settings) for step in steps}
    possible = [step for step in steps if least[step.name] <= max(sizes)]
    local = {step.name: step.local for step in possible if step.local}
    k = max((step.neighbours(settings) for step in local.values()), default=0)
    found = distances(batch, k, keep_matrix=any(step.graph for step in possible))
    distinct = distinct_rows(batch, found)
    results: list[dict[str, Raw]] = [{name: {"duplicates": 0} for name in least} for _ in sizes]
    if len(distinct) == len(sizes):
        return results, distinct

    def defined(name: str) -> list[int]:
        return [i for i, n in enumerate(sizes) if n >= least[name] and i not in distinct]

    for result, n in zip(results, sizes, strict=True):
        for name in least:
            if n < least[name]:
                result[name]["undefined"] = f"needs {least[name]} distinct points, and has {n}"
    pointwise = at_points(batch, found, list(local.values()), settings)
    for name, values in zip(local, pointwise, strict=True):
        averages = _averages(values, local[name], batch.sizes)
        for i in defined(name):
            results[i][name] |= averages[i]
    for step in steps:
        if step.moments:  # even a single point has a mean, which other classes need
            for result, raw in zip(results, moments(batch, found), strict=True):
                result[step.name] |= raw
        elif step.graph and step in possible:
            graphs = sparse_graphs(found.matrix, batch.sizes)
            for i in defined(step.name):
                scale = {"unit": float(batch.units[i]), "diameter": float(found.diameters[i])}
                results[i][step.name] |= {"graph": graphs[i], **scale}
    return results, distinct
