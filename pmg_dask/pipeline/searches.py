"""Gathering the tiles of each run's search, and concluding a run once they are all in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pmg_dask.measures.outcome import Outcome
from pmg_dask.plan import run_tasks
from pmg_dask.plan.jobs import Job, RunWork, Tile
from pmg_dask.plan.tasks import Record
from pmg_dask.results.tally import Tally
from pmg_dask.results.tiles import SavedTiles
from pmg_dask.store.sources import Source

if TYPE_CHECKING:
    from pmg_dask._base.files import Folder


@dataclass
class _Search:
    job: Job
    count: int
    found: dict[Tile, Outcome]
    saved: SavedTiles | None


class Searches:
    """The work that a tally lacks for its whole-run steps, less the tiles that are saved."""

    def __init__(self, tally: Tally, folder: Folder | None) -> None:
        self._recipe = recipe = tally.plan.recipe
        self.works: list[RunWork] = []
        self._awaited: dict[tuple[str, str], tuple[_Search, Tile]] = {}  # by input and step key
        self._concluded: list[SavedTiles] = []
        for job in tally.missing_jobs():
            works = job.works(recipe.whole_run[job.step], recipe.settings)
            step_key = recipe.keys[job.step]
            saved = SavedTiles(folder, job.key, step_key) if folder else None
            earlier = saved.load() if saved and works[0].tile else {}
            search = _Search(job, len(works), {}, saved)
            for work in works:
                # The last tile is never saved, so each search has one to arrive and conclude it.
                if work.tile and str(work.tile) in earlier and len(search.found) < len(works) - 1:
                    search.found[work.tile] = earlier[str(work.tile)]
                    continue
                self.works.append(work)
                if work.tile:
                    self._awaited[run_tasks.tile_key(job, work.tile), step_key] = search, work.tile

    def take(self, records: Sequence[Record], source: Source) -> list[Record]:
        """Keep the tiles, and give the classes' records: those that came, and those now known."""
        of_classes = []
        for record in records:
            if (awaited := self._awaited.pop((record.input_key, record.step_key), None)) is None:
                of_classes.append(record)
                continue
            search, tile = awaited
            search.found[tile] = record.draws[0]
            if len(search.found) == search.count:
                of_classes += run_tasks.conclude(source, search.job, search.found, self._recipe)
                self._concluded += [search.saved] if search.saved else []
            elif search.saved:
                search.saved.save(str(tile), record.draws[0])
        return of_classes

    def tidy(self) -> None:
        """Delete the tiles of concluded runs. Call it once their records are saved."""
        while self._concluded:
            self._concluded.pop().discard()
