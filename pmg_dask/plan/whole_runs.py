"""The work of the steps that see a whole run, and what a worker does with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
import xxhash

from pmg_dask._base.arrays import namespace, to_host
from pmg_dask._base.axes import describe
from pmg_dask._base.splits import is_held_out
from pmg_dask.measures.knn_graph import KnnGraph
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.sampling import samples, unit_rows
from pmg_dask.measures.scores import Scores
from pmg_dask.measures.screening import KINDS, rows_left_out
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import CloudInfo, Cost, Sees
from pmg_dask.plan.knn_tiles import READ_VALUES, Search, spans
from pmg_dask.plan.recipe import Recipe
from pmg_dask.plan.records import OnError, Record
from pmg_dask.plan.screened import Screened
from pmg_dask.store.sources import Source


@dataclass(frozen=True)
class RunStep:
    """One step, for some classes of one run, with no more of the run than the step reads."""

    step: str
    subject: Screened
    classes: tuple[int, ...]
    training: Screened | None
    searches: Mapping[Reads, Search]  # for the graphs that it reads

    @cached_property
    def key(self) -> str:
        """Names all that the step sees."""
        seen = _identity(self.subject), self.classes, self.training and _identity(self.training)
        return xxhash.xxh3_128_hexdigest(repr(seen).encode())

    def input_key(self, position: int) -> str:
        return f"{self.key} {position}"

    def records(self, outcomes: Sequence[Outcome], recipe: Recipe) -> list[Record]:
        return [
            Record(self.input_key(c), recipe.keys[self.step], [outcome])
            for c, outcome in zip(self.classes, outcomes, strict=True)
        ]

    def failed(self, outcome: Outcome, recipe: Recipe) -> list[Record]:
        return self.records([outcome] * len(self.classes), recipe)


def _identity(screened: Screened) -> tuple[object, ...]:
    run = screened.run
    later = (run.order, is_held_out(run.axes.get("split", ""))) if run.order else ()
    return run.digest, run.extras, screened.odd(), *later  # older results' keys lack the last


class RunWork(NamedTuple):
    """The steps that one run lacks. They share the reading of its scores and graphs."""

    steps: tuple[RunStep, ...]
    cost: Cost
    input_bytes: int = 0  # it reads as it goes, which its cost covers

    @classmethod
    def of(cls, steps: Sequence[RunStep], recipe: Recipe) -> RunWork:
        run = steps[0].subject.run
        shape = sum(run.sizes), run.width, len(run.sizes)
        costs = [recipe.whole_run[each.step].run_cost(*shape) for each in steps]
        one_class = 24 * max(run.sizes) * run.width
        seconds, memory = zip(*costs, strict=True)
        return cls(tuple(steps), Cost(sum(seconds), max(one_class, *memory)))

    @property
    def graph_keys(self) -> set[str]:
        return {search.key for each in self.steps for search in each.searches.values()}

    @property
    def name(self) -> str:
        return f"comparing the classes of {describe(self.axes)}"

    @property
    def axes(self) -> Mapping[str, str]:
        return self.steps[0].subject.run.axes

    @property
    def host_bytes(self) -> int:
        return self.cost.bytes


def compute(
    source: Source, work: RunWork, graphs: Mapping[str, bytes], recipe: Recipe, on_error: OnError
) -> list[Record]:
    """A record for each step and class. An error fails that step alone."""
    decoded = {key: KnnGraph.from_bytes(graphs[key]) for key in work.graph_keys}
    views: dict[object, RunView] = {}

    def view_of(screened: Screened) -> RunView:
        if (key := (*screened.run.axes.items(), len(screened.outcomes))) not in views:
            views[key] = _view(source, screened, recipe.settings)
        return views[key]

    records = []
    for each in work.steps:
        try:
            view = replace(
                view_of(each.subject),
                classes=each.classes,
                graphs={kind: decoded[search.key] for kind, search in each.searches.items()},
                training=each.training and view_of(each.training),
            )
            function = recipe.whole_run[each.step].function
            records += each.records(function(view, recipe.settings), recipe)
        except Exception as error:
            on_error(f"the step {each.step} of {describe(work.axes)}", error)
            records += each.failed(Outcome.failed(error), recipe)
    return records


def _view(source: Source, screened: Screened, settings: Settings) -> RunView:
    run, given_rows = screened.run, source.array(screened.run, "rows")
    assert given_rows is not None

    def cloud(c: int) -> np.ndarray:
        if not screened.outcomes:
            raise ValueError("a step that reads the embeddings needs reads=Reads.ROWS")
        info = CloudInfo(run.sizes[c], left_out=rows_left_out(screened.outcomes[c]))
        return to_host(samples(source.clouds(run, [c])[0], info, Sees.DRAWS, settings)[0])

    def embeddings(rows: np.ndarray) -> np.ndarray:
        starts, parts = run.starts, []
        classes = np.unique(np.searchsorted(starts, rows, "right") - 1).tolist()
        for span in spans(run, READ_VALUES, classes):
            for c, x in zip(span, source.clouds(run, span), strict=True):
                own = rows[slice(*np.searchsorted(rows, starts[c : c + 2]))] - starts[c]
                x = to_host(x[namespace(x).asarray(own)])
                parts.append(unit_rows(x).astype(np.float32) if settings.normalize else x)
        return np.concatenate(parts)

    extras = cache(partial(source.extras, run))
    return RunView(
        names=source.class_names(run),
        sizes=np.array(run.sizes),
        classes=(),
        is_held_out=is_held_out(run.axes.get("split", "")),
        odd={kind: screened.odd_rows(kind) for kind in KINDS},
        usable=screened.usable(),
        originals=screened.originals(),
        groups=screened.groups(source),
        spacings=np.array([each.data.get("spacing", 0) for each in screened.outcomes]),
        given_rows=given_rows,
        predictions=source.array(run, "predictions"),
        extras=extras,
        scores=cache(lambda: Scores.of(extras(), run.labels, run.sizes)),
        cloud=cloud,
        embeddings=embeddings,
    )
