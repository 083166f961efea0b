"""What a worker does with the tiles of a search, and how they become each class's outcome."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from pmg_dask._base.arrays import Array, device_namespace, namespace, to_host
from pmg_dask.geometry.nearest import NO_ROW, Nearest
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.recipe import Recipe
from pmg_dask.measures.run_view import Found, RunView
from pmg_dask.measures.sampling import samples, unit_rows
from pmg_dask.measures.screening import KINDS, rows_left_out
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import CloudInfo, Sees
from pmg_dask.plan import jobs
from pmg_dask.plan.jobs import Job, RunWork, Screened, Tile
from pmg_dask.plan.tasks import OnError, Record
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import Source


def compute(
    source: Source, batch: Sequence[RunWork], recipe: Recipe, gpu: bool, on_error: OnError
) -> list[Record]:
    """A record for each tile, and those of its classes for each whole job."""
    records, settings = [], recipe.settings
    for work in batch:
        job = work.job
        try:
            if work.tile:
                outcome = search(source, job, work.tile, settings, gpu)
                records.append(Record(tile_key(job, work.tile), recipe.keys[job.step], [outcome]))
            else:
                tiles = job.tiles(settings) if recipe.whole_run[job.step].searches else []
                found = {tile: search(source, job, tile, settings, gpu) for tile in tiles}
                records += conclude(source, job, found, recipe)
        except Exception as error:
            on_error(work.name, error)
            records += failed(work, error, recipe)
    return records


def tile_key(job: Job, tile: Tile) -> str:
    return f"{job.key} {tile}"


def failed(work: RunWork, cause: Exception | str, recipe: Recipe) -> list[Record]:
    """Any tile may hold a neighbour of any row, so all the job's classes fail with it."""
    job, outcome = work.job, Outcome.failed(cause)
    return [Record(job.input_key(c), recipe.keys[job.step], [outcome]) for c in job.classes]


def search(source: Source, job: Job, tile: Tile, settings: Settings, gpu: bool) -> Outcome:
    """The nearest of the tile's classes' rows, by the user's numbers, which break ties.

    Odd rows are nobody's neighbours. Otherwise a class that was oversampled would look pure.
    """
    xp, run, searched = device_namespace(gpu), job.subject.run, job.searched(tile.in_training)
    asked = job.asked(settings)[tile.first : tile.last]
    labels = np.searchsorted(run.starts, asked, "right") - 1
    parts = []
    for start, rows in _blocks(source, run, sorted(set(labels.tolist()))):
        here = asked[(asked >= start) & (asked < start + len(rows))] - start
        parts.append(xp.asarray(rows[namespace(rows).asarray(here)]))
    scaled = unit_rows if settings.normalize else lambda rows: rows
    numbers = _given_rows(source, searched.run)
    usable = np.ones(len(numbers), bool)
    for kind in KINDS:
        usable[searched.odd_rows(kind)] = False
    queries, k = scaled(xp.concatenate(parts)), settings.purity_k + 1
    if tile == job.whole:
        return _as_outcome(*_among_usable(queries, numbers, usable, k))

    nearest = Nearest(queries, np.full(len(asked), -1) if tile.in_training else numbers[asked], k)
    # The queries' own classes come first, since near rows make the rest easier to rule out.
    names = {run.labels[c] for c in set(labels.tolist())}
    first = [c for c in tile.classes if searched.run.labels[c] in names]
    turns = filter(None, [first, sorted(set(tile.classes) - set(first))])
    for start, rows in (block for each in turns for block in _blocks(source, searched.run, each)):
        kept = np.flatnonzero(usable[start : start + len(rows)])
        rows = rows if len(kept) == len(rows) else rows[namespace(rows).asarray(kept)]
        nearest.offer(scaled(rows), numbers[start + kept])
    return _as_outcome(nearest.rows, nearest.squared)


def _among_usable(x: Array, numbers: np.ndarray, usable: np.ndarray, k: int) -> tuple[Array, Array]:
    """Each row's nearest among the usable ones, and their squared distances."""
    xp = namespace(x)
    rows, squared = np.full((len(x), k), NO_ROW), np.full((len(x), k), np.inf)
    kept = x if usable.all() else x[xp.asarray(usable)]
    if usable.any():
        nearest = Nearest(kept, numbers[usable], k)
        nearest.offer_queries()
        rows[usable], squared[usable] = to_host(nearest.rows), to_host(nearest.squared)
    if (odd := ~usable).any():
        nearest = Nearest(x[xp.asarray(odd)], numbers[odd], k)
        nearest.offer(kept, numbers[usable])
        rows[odd], squared[odd] = to_host(nearest.rows), to_host(nearest.squared)
    return rows, squared


def _as_outcome(rows: Array, squared: Array) -> Outcome:
    return Outcome(data={"rows": to_host(rows).tobytes(), "squared": to_host(squared).tobytes()})


def _blocks(source: Source, run: Run, classes: Sequence[int]) -> Iterator[tuple[int, Array]]:
    """The rows of these classes, in adjacent stretches, each with the position of its first."""
    starts = run.starts
    for adjacent in np.split(classes, np.flatnonzero(np.diff(classes) > 1) + 1):
        for span in jobs.spans(run, jobs.READ_VALUES, range(adjacent[0], adjacent[-1] + 1)):
            clouds = source.clouds(run, span)
            joined = namespace(clouds[0]).concatenate(clouds) if len(clouds) > 1 else clouds[0]
            yield starts[span.start], joined


def _given_rows(source: Source, run: Run) -> np.ndarray:
    rows = source.array(run, "rows")
    assert rows is not None
    return rows


def conclude(
    source: Source, job: Job, tiles: Mapping[Tile, Outcome], recipe: Recipe
) -> list[Record]:
    """The records of the job's classes, given all its tiles."""
    settings = recipe.settings
    view = _view(source, job.subject, job.classes, settings)
    if tiles:
        view = replace(view, found=merged(source, job, tiles, False, settings))
    if tiles and job.training:
        training = _view(source, job.training, (), settings)
        view = replace(
            view, training=training, in_training=merged(source, job, tiles, True, settings)
        )
    outcomes = recipe.whole_run[job.step].function(view, settings)
    return [
        Record(job.input_key(c), recipe.keys[job.step], [outcome])
        for c, outcome in zip(job.classes, outcomes, strict=True)
    ]


def merged(
    source: Source, job: Job, tiles: Mapping[Tile, Outcome], in_training: bool, settings: Settings
) -> Found:
    """Each asked row's nearest among all its tiles. A small run gives lists shorter than k."""
    k = settings.purity_k + 1
    by_rows: dict[int, list[Outcome]] = {}
    for tile, outcome in tiles.items():
        if tile.in_training == in_training:
            by_rows.setdefault(tile.first, []).append(outcome)
    lists = []
    for _, outcomes in sorted(by_rows.items()):
        rows, squared = (
            np.hstack([np.frombuffer(each.data[name], dtype).reshape(-1, k) for each in outcomes])
            for name, dtype in (("rows", "<i8"), ("squared", "<f8"))
        )
        if len(outcomes) > 1:
            order = np.lexsort((rows, squared))[:, :k]
            rows, squared = (np.take_along_axis(x, order, 1) for x in (rows, squared))
        lists.append((rows, squared))
    rows, squared = map(np.vstack, zip(*lists, strict=True))
    filled = (rows != NO_ROW).all(axis=0)
    numbers = _given_rows(source, job.searched(in_training).run)
    positions = np.zeros(numbers.max() + 1, int)
    positions[numbers] = np.arange(len(numbers))
    return Found(job.asked(settings), positions[rows[:, filled]], np.sqrt(squared[:, filled]))


def _view(source: Source, subject: Screened, classes: Sequence[int], settings: Settings) -> RunView:
    run = subject.run

    def cloud(c: int) -> np.ndarray:
        info = CloudInfo(run.sizes[c], left_out=rows_left_out(subject.outcomes[c]))
        return to_host(samples(source.clouds(run, [c])[0], info, Sees.DRAWS, settings)[0])

    return RunView(
        names=source.class_names(run),
        sizes=np.array(run.sizes),
        classes=classes,
        odd={kind: subject.odd_rows(kind) for kind in KINDS},
        given_rows=_given_rows(source, run),
        predictions=source.array(run, "predictions"),
        extras=cache(partial(source.extras, run)),
        cloud=cloud,
    )
