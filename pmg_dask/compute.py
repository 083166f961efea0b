"""Clouds in, raw results out: first `geometry` on either device, then `homology` on a CPU."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np

from pmg_dask.arrays import Array, namespace, to_host
from pmg_dask.config import Settings
from pmg_dask.geometry.batch import stack
from pmg_dask.geometry.distances import distances
from pmg_dask.geometry.neighbourhoods import neighbourhoods
from pmg_dask.measures import DIAGRAM, STEPS, Raw, working_bytes
from pmg_dask.topology.graph import sparse_graphs
from pmg_dask.topology.homology import h1_bars

CPU_BATCH_BYTES = 2**23  # stays in cache
GPU_BATCH_BYTES = 2**30


def geometry(
    clouds: Sequence[Array], steps: Sequence[str], settings: Settings, xp: ModuleType
) -> list[dict[str, Raw]]:
    """For each cloud, the result of each step. A diagram is still a graph, until `homology`."""
    budget = CPU_BATCH_BYTES if xp is np else GPU_BATCH_BYTES
    results: dict[int, dict[str, Raw]] = {}
    for group in _similar(clouds, DIAGRAM.name in steps, budget):
        found = _measure([clouds[i] for i in group], steps, settings, xp)
        results.update(zip(group, found, strict=True))
    return [results[i] for i in range(len(clouds))]


def homology(raw: Raw) -> Raw:
    """Replace a result's graph, if it has one, by its diagram."""
    if "graph" not in raw:
        return raw
    done = dict(raw)
    done["bars"] = h1_bars(done.pop("graph")).astype("<f4").tobytes()
    return done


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
    clouds: Sequence[Array], steps: Sequence[str], settings: Settings, xp: ModuleType
) -> list[dict[str, Raw]]:
    results, distinct = _measure_distinct(clouds, steps, settings, xp)
    if distinct:  # rare, and only known once the diameter is: start again without the repeats
        merged = [clouds[i][namespace(clouds[i]).asarray(rows)] for i, rows in distinct.items()]
        for i, result in zip(distinct, _measure(merged, steps, settings, xp), strict=True):
            for raw in result.values():
                raw["duplicates"] += len(clouds[i]) - len(distinct[i])
            results[i] = result
    return results


def _measure_distinct(
    clouds: Sequence[Array], steps: Sequence[str], settings: Settings, xp: ModuleType
) -> tuple[list[dict[str, Raw]], dict[int, np.ndarray]]:
    """Results for the clouds whose points all differ, and the rows to keep of the others."""
    batch = stack(clouds, xp)
    least = {name: STEPS[name].least_points(settings) for name in steps}
    possible = [name for name in steps if least[name] <= batch.sizes.max()]
    local = {name: step for name in possible if (step := STEPS[name].local)}
    k = max((step.neighbours(settings) for step in local.values()), default=0)
    found = distances(batch, k, keep_matrix=DIAGRAM.name in possible)

    distinct = {
        int(i): np.sort(to_host(batch.rows[i])[:size][~found.repeated[i, :size]])
        for i in np.flatnonzero(found.repeated.any(axis=1))
        for size in [batch.sizes[i]]
    }
    results: list[dict[str, Raw]] = [{name: {"duplicates": 0} for name in steps} for _ in clouds]
    if len(distinct) == len(clouds):
        return results, distinct

    def defined(name: str) -> list[int]:
        return [i for i, n in enumerate(batch.sizes) if n >= least[name] and i not in distinct]

    for result, n in zip(results, batch.sizes, strict=True):
        for name in steps:
            if n < least[name]:
                result[name]["undefined"] = f"needs {least[name]} distinct points, and has {n}"

    blocks: dict[str, list[Array]] = {name: [] for name in local}
    for around in neighbourhoods(batch, found) if local else ():
        for name, step in local.items():
            blocks[name].append(step.at_points(around, settings))
    for name, step in local.items():
        rows = to_host(xp.concatenate(blocks[name], axis=1)).reshape(-1, *batch.rows.shape)
        squared = to_host(found.radii[:, :, step.neighbours(settings) - 1])
        radii = np.sqrt(squared, dtype=np.float64) * batch.units[:, None]
        for i in defined(name):
            n = batch.sizes[i]
            results[i][name] |= step.average(rows[:, i, :n], radii[i, :n])

    if DIAGRAM.name in possible:
        graphs = sparse_graphs(found.matrix, batch.sizes)
        for i in defined(DIAGRAM.name):
            scale = {"unit": float(batch.units[i]), "diameter": float(found.diameters[i])}
            results[i][DIAGRAM.name] |= {"graph": graphs[i], **scale}
    return results, distinct
