"""Clouds in, outcomes out: `run` on either device, then `finish` on a CPU."""

from collections.abc import Iterator, Sequence
from types import ModuleType

import numpy as np

from pmg_dask._base.arrays import Array, device_namespace, namespace, rounds_to_tf32, to_host
from pmg_dask.geometry.distances import Distances, distance_bytes, distance_seconds, try_distances
from pmg_dask.geometry.neighbourhoods import neighbourhoods
from pmg_dask.geometry.stacking import Stack, stack
from pmg_dask.measures.outcome import Outcome, Unfinished
from pmg_dask.measures.sampling import samples
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import (
    AtEachPoint,
    ClassStep,
    CloudInfo,
    Cost,
    DistanceStep,
    FromDistances,
    PerCloud,
)

CPU_STACK_BYTES = 2**23  # stays in cache
GPU_STACK_BYTES = 2**31
SINGLE_FROM = 96
"""Features. With fewer, the product is a small part of the time, and is taken in float64."""

type ByStep = dict[str, Outcome | Unfinished]


def passes(steps: Sequence[ClassStep]) -> list[list[ClassStep]]:
    """Groups of steps for `run`. Those of a group share one computation of the distances."""
    groups: dict[object, list[ClassStep]] = {}
    for step in steps:
        groups.setdefault(step.sees if isinstance(step, DistanceStep) else step.name, []).append(
            step
        )
    return list(groups.values())


def cost(steps: Sequence[ClassStep], n: int, p: int, settings: Settings) -> Cost:
    """What one pass takes for one cloud."""
    costs = [step.cost(n, p) for step in steps]
    if sharing := [step for step in steps if isinstance(step, DistanceStep)]:
        keep_matrix = any(step.needs_matrix for step in sharing)
        k = max(step.neighbours(settings) for step in sharing)
        costs.append(Cost(distance_seconds(n, p), distance_bytes(n, p, k, keep_matrix)))
    return Cost(sum(each.seconds for each in costs), sum(each.bytes for each in costs))


def run(
    classes: Sequence[Array],
    infos: Sequence[CloudInfo],
    steps: Sequence[ClassStep],
    settings: Settings,
) -> list[dict[str, list[Outcome | Unfinished]]]:
    """For each class and each step of one pass, the result of each draw."""
    first = steps[0]
    drawn = [samples(x, info, first.sees, settings) for x, info in zip(classes, infos, strict=True)]
    if isinstance(first, PerCloud):
        return [
            {first.name: [_per_cloud(first, x, info, settings) for x in draws]}
            for draws, info in zip(drawn, infos, strict=True)
        ]
    sharing = [step for step in steps if isinstance(step, DistanceStep)]
    clouds = [x for draws in drawn for x in draws]
    results = iter(geometry(clouds, sharing, settings, device_namespace(infos[0].gpu)))
    by_class = [[next(results) for _ in draws] for draws in drawn]
    return [{s.name: [draw[s.name] for draw in draws] for s in steps} for draws in by_class]


def finish(step: ClassStep, result: Outcome | Unfinished) -> Outcome:
    """Run the step's second stage, if it has one left."""
    if isinstance(result, Outcome):
        return result
    assert step.finish is not None
    return step.finish(result.payload)._replace(duplicates=result.duplicates)


def _per_cloud(
    step: PerCloud, x: Array, info: CloudInfo, settings: Settings
) -> Outcome | Unfinished:
    if len(x) < step.least_points:
        return Outcome.undefined(f"needs {step.least_points} points, and has {len(x)}")
    return step.function(to_host(x), info, settings)


def geometry(
    clouds: Sequence[Array], steps: Sequence[DistanceStep], settings: Settings, xp: ModuleType
) -> list[ByStep]:
    """For each cloud, the result of each step that comes from the distances."""
    budget = CPU_STACK_BYTES if xp is np else GPU_STACK_BYTES
    results: dict[int, ByStep] = {}
    for group in _similar(clouds, steps, settings, budget):
        measured = _measure([clouds[i] for i in group], steps, settings, xp)
        results.update(zip(group, measured, strict=True))
    return [results[i] for i in range(len(clouds))]


def _similar(
    clouds: Sequence[Array], steps: Sequence[DistanceStep], settings: Settings, budget: int
) -> Iterator[list[int]]:
    """Groups of clouds that fit the budget together, and need little padding."""
    waiting = sorted(range(len(clouds)), key=lambda i: clouds[i].shape[::-1])
    while waiting:
        group = [waiting.pop()]
        n, p = clouds[group[0]].shape
        room = budget // cost(steps, n, p, settings).bytes if waiting else 1
        while waiting and len(group) < room:
            rows, width = clouds[waiting[-1]].shape
            if width != p or rows < 0.75 * n:
                break
            group.append(waiting.pop())
        yield group


def _measure(
    clouds: Sequence[Array],
    steps: Sequence[DistanceStep],
    settings: Settings,
    xp: ModuleType,
    merged: int = 0,
    single: bool = True,
) -> list[ByStep]:
    """`merged` counts the points that each of these clouds has already lost as duplicates.

    Products are tried in `single` precision first. What then needs more is measured again, step by
    step, so that no step's result depends on which others were asked for.
    """
    needed = {step.name: step.points_needed(settings) for step in steps}
    longest = max(map(len, clouds))
    possible = [step for step in steps if needed[step.name] <= longest]
    single = single and gains_from_single(clouds[0].shape[1], xp)
    single = single and not all(step.needs_float64 for step in possible)
    stacked = stack(clouds, xp, single)
    now = [step for step in possible if not (stacked.is_single and step.needs_float64)]
    k = max((step.neighbours(settings) for step in now), default=0)
    between = try_distances(stacked, k, keep_matrix=any(step.needs_matrix for step in now))
    if between is None:
        del stacked
        return _measure(clouds, steps, settings, xp, merged, single=False)
    to_merge = distinct_rows(stacked, between)
    by_step = _apply(now, stacked, between, settings) if len(to_merge) < len(clouds) else {}
    too_fine = between.too_fine
    del stacked, between

    results: list[ByStep] = []
    again: dict[tuple[str, ...], list[int]] = {}  # clouds, by the steps that need float64
    for i, cloud in enumerate(clouds):
        if i in to_merge and not too_fine[i]:  # rare, and only known once the distances are
            distinct = cloud[namespace(cloud).asarray(to_merge[i])]
            lost = merged + len(cloud) - len(distinct)
            results += _measure([distinct], steps, settings, xp, lost, single)
            continue
        result: ByStep = {}
        for name, least in needed.items():
            if too_fine[i]:
                continue
            if len(cloud) < least:
                reason = f"needs {least} distinct points, and has {len(cloud)}"
                result[name] = Outcome.undefined(reason)._replace(duplicates=merged)
            elif name in by_step and (outcome := by_step[name][i]) is not None:
                result[name] = outcome._replace(duplicates=merged)
        if len(result) < len(needed):
            again.setdefault(tuple(name for name in needed if name not in result), []).append(i)
        results.append(result)
    for names, indices in again.items():
        left = [step for step in steps if step.name in names]
        finer = _measure([clouds[i] for i in indices], left, settings, xp, merged, single=False)
        for i, result in zip(indices, finer, strict=True):
            results[i] |= result
    return results


def gains_from_single(features: int, xp: ModuleType) -> bool:
    return features >= SINGLE_FROM and not rounds_to_tf32(xp)


def distinct_rows(stacked: Stack, between: Distances) -> dict[int, np.ndarray]:
    """For each cloud that has coinciding points, the given rows to keep."""
    kept = {}
    for i in np.flatnonzero(between.repeated.any(axis=1)).tolist():
        size = stacked.sizes[i]
        kept[i] = np.sort(to_host(stacked.rows[i])[:size][~between.repeated[i, :size]])
    return kept


def _apply(
    steps: Sequence[DistanceStep], stacked: Stack, between: Distances, settings: Settings
) -> dict[str, Sequence[Outcome | Unfinished | None]]:
    """Each step's result for each cloud, meaningless where the cloud is too small for it.

    It is None where the step needs products in float64.
    """
    results: dict[str, Sequence[Outcome | Unfinished | None]] = {}
    pointwise = [step for step in steps if isinstance(step, AtEachPoint)]
    for step, rows in zip(pointwise, _rows(pointwise, stacked, between, settings), strict=True):
        outcomes = _averages(step, _named(step, rows, stacked, between, settings), stacked.sizes)
        results[step.name] = outcomes
        if stacked.is_single and step.needs_float64_at:
            real = np.arange(rows.shape[2]) < stacked.sizes[:, None]
            coarse = (step.needs_float64_at(rows) & real).any(axis=1)
            results[step.name] = [None if x else y for x, y in zip(coarse, outcomes, strict=True)]
    for other in steps:
        if isinstance(other, FromDistances):
            results[other.name] = other.function(stacked, between, settings)
    return results


def at_points(
    steps: Sequence[AtEachPoint], stacked: Stack, between: Distances, settings: Settings
) -> list[dict[str, np.ndarray]]:
    """For each step, its values by name, of shape (clouds, n)."""
    by_step = zip(steps, _rows(steps, stacked, between, settings), strict=True)
    return [_named(step, rows, stacked, between, settings) for step, rows in by_step]


def _rows(
    steps: Sequence[AtEachPoint], stacked: Stack, between: Distances, settings: Settings
) -> list[np.ndarray]:
    """For each step, its quantities, of shape (quantities, clouds, n)."""
    if not steps:
        return []
    xp = namespace(stacked.points)
    blocks = [
        [step.function(around, settings) for step in steps]
        for around in neighbourhoods(stacked, between)
    ]
    return [
        to_host(xp.concatenate(parts, axis=1)).reshape(-1, *stacked.rows.shape)
        for parts in zip(*blocks, strict=True)
    ]


def _named(
    step: AtEachPoint, rows: np.ndarray, stacked: Stack, between: Distances, settings: Settings
) -> dict[str, np.ndarray]:
    squared = to_host(between.radii[:, :, step.neighbours(settings) - 1])
    radii = np.sqrt(squared, dtype=np.float64) * stacked.units[:, None]
    with np.errstate(all="ignore"):  # padding has no sensible values
        return step.name_rows(rows, radii)


def _averages(step: AtEachPoint, values: dict[str, np.ndarray], sizes: np.ndarray) -> list[Outcome]:
    """All clouds at once: many small NumPy calls would keep a GPU worker's threads waiting."""
    table = np.array(list(values.values()))
    counted = np.arange(table.shape[2]) < sizes[:, None]
    if step.no_points_reason:
        counted &= ~np.isnan(table[0])
    counts = counted.sum(axis=1)
    with np.errstate(all="ignore"):
        means = (np.where(counted, table, 0).sum(axis=2) / counts).T.tolist()
    return [
        Outcome(dict(zip(values, row, strict=True)))
        if enough
        else Outcome.undefined(step.no_points_reason)
        for row, enough in zip(means, 2 * counts >= sizes, strict=True)
    ]
