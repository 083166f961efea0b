"""Gathering the tiles of each search into its graph."""

from collections.abc import Sequence
from dataclasses import dataclass

from pmg_dask.measures.outcome import Outcome
from pmg_dask.plan.knn_tasks import Lists
from pmg_dask.plan.knn_tiles import Search, TileWork
from pmg_dask.plan.records import Record
from pmg_dask.results.graphs import Graphs


@dataclass
class _Progress:
    awaited: int  # tiles
    unmerged: list[Outcome]  # tiles that an earlier sweep saved
    lists: Lists | None = None  # from the first arrival on


class Searches:
    """Some searches, on workers that have so much memory.

    Attributes
    ----------
    works
        Their tiles, less those that are saved.
    failures
        By the key of a search. Any tile may hold a neighbour of any row, so one fails it all.
    """

    def __init__(self, searches: Sequence[Search], graphs: Graphs, memory: float) -> None:
        self._graphs = graphs
        self._progress: dict[str, _Progress] = {}
        self.works: list[TileWork] = []
        self.failures: dict[str, Outcome] = {}
        for search in searches:
            *others, last = search.works(memory)
            saved = graphs.tiles(search.key) if others else {}
            done = [saved[str(work.tile)] for work in others if str(work.tile) in saved]
            left = [work for work in others if str(work.tile) not in saved]
            # One tile must arrive, to complete the graph.
            if left and str(last.tile) in saved:
                done.append(saved[str(last.tile)])
            else:
                left.append(last)
            self._progress[search.key] = _Progress(len(left), done)
            self.works += left
        self._awaited = {work.key: work for work in self.works}

    def take(self, record: Record) -> None:
        """Merge a tile into its search, and save it, or the graph if that is now whole."""
        search, tile, *_ = self._awaited.pop(record.input_key)
        (outcome,), progress = record.draws, self._progress[search.key]
        if outcome.status == "failed":
            self.failures.setdefault(search.key, outcome)
            return
        if progress.lists is None:
            progress.lists = Lists.empty(int(search.query_counts().sum()), search.k)
        progress.unmerged.append(outcome)
        while progress.unmerged:
            progress.lists.merge(Lists.of(progress.unmerged.pop(), search.k))
        progress.awaited -= 1
        if progress.awaited:
            self._graphs.save_tile(search.key, str(tile), outcome)
        else:
            self._graphs.save(search.key, progress.lists.as_graph(search).to_bytes())
            del self._progress[search.key]
