"""The kinds of step. A step is one computation, from whose outcome several measures are read.

`PerCloud` is any function of one cloud. `FromDistances` and `AtEachPoint` start from a cloud's
distances, which are computed once for all of them. `AcrossClasses` combines a summary of each class
of a run, and `WholeRun` sees all its rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from pmg_dask._base.arrays import Array
from pmg_dask.geometry.distances import Distances
from pmg_dask.geometry.neighbourhoods import Neighbourhoods
from pmg_dask.geometry.stacking import Stack
from pmg_dask.measures import knn_graph
from pmg_dask.measures.outcome import Outcome, Unfinished
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.settings import Settings


class Sees(Enum):
    """What a step is given of a class."""

    DRAWS = auto()  # seeded samples of its usable rows, normalised if the settings say so
    NULL = auto()  # for each of those, a Gaussian with the same covariance
    STORED = auto()  # every row, as it is in the store


class CloudInfo(NamedTuple):
    """Which class a cloud is, and how it is to be measured."""

    size: int  # the points in each draw
    label: str = ""
    axes: Mapping[str, str] = {}
    gpu: bool = False  # whether the worker has one
    left_out: bytes = b""  # the positions of the rows that screening found odd, as "<u4"
    half: int = 0  # if not 0, which of the seeded halves of the usable rows is measured


class Cost(NamedTuple):
    """Rough figures for one cloud, by which batches are sized and workers chosen."""

    seconds: float = 0  # on one CPU core
    bytes: int = 0


class Table(NamedTuple):
    """A table that has any number of entries for each class, such as one for each other class."""

    name: str
    columns: Mapping[str, str | None]  # the pandas type of each, or None for the user's own ids


def _as_saved(outcome: Outcome, settings: Settings) -> Outcome:
    return outcome


def _one_pass(n: int, p: int) -> Cost:
    """The cost of a function that works through a float64 copy of the cloud a few times."""
    return Cost(1e-4 + 1e-8 * n * p, 24 * n * p)


def _over_the_graph(n: int, p: int, classes: int) -> Cost:
    """The cost of a function that works through a run's kNN graph a few times."""
    return Cost(4e-7 * n + 4e-5 * classes, 1200 * n)


@dataclass(frozen=True, kw_only=True)
class Step:
    """What every kind of step has."""

    name: str
    version: int | str  # change it whenever the outcomes change, so that saved ones are redone
    measures: Mapping[str, str] = field(default_factory=dict)  # the meaning of each, by name
    parameters: tuple[str, ...] = ()  # the settings that its saved outcomes depend on

    # Turns a saved outcome into the measures. The settings that only this needs, such as tau,
    # can change without any computing. `read_parameters` names that setting, by measure.
    read: Callable[[Outcome, Settings], Outcome] = _as_saved
    read_parameters: Mapping[str, str] = field(default_factory=dict)

    # The measures that do not grow with the number of points. Their correlations take every class,
    # and not only those that have the common size.
    any_size: tuple[str, ...] = ()

    def depends_on(self, setting: str, measure: str) -> bool:
        return setting in self.parameters or self.read_parameters.get(measure) == setting


@dataclass(frozen=True, kw_only=True)
class ClassStep(Step):
    """A step that workers compute for each class, and whose outcomes are saved."""

    sees: Sees = Sees.DRAWS
    uses_gpu: bool = False  # whether its first stage gains from one
    least_points: int = 2
    most_points: int | None = None  # a larger cloud is refused before any work starts
    cost: Callable[[int, int], Cost] = _one_pass  # given a cloud's points and features
    finish: Callable[[Any], Outcome] | None = None  # takes an `Unfinished` payload

    # For a step that depends on more than the class's rows, such as on the run's own model: a
    # digest of that, given the run's axes.
    run_key: Callable[[Mapping[str, str]], str] | None = None

    def points_needed(self, settings: Settings) -> int:
        return self.least_points

    def depends_on(self, setting: str, measure: str) -> bool:
        if setting == "sample_size":
            return self.sees is not Sees.STORED
        return super().depends_on(setting, measure)

    def key(self, settings: Settings) -> str:
        """Names the computation. An outcome is saved under this and its `input_key`."""
        names = list(self.parameters)
        if self.sees is Sees.NULL:
            names.append("random_seed")
        if self.sees is not Sees.STORED and settings.normalize:
            names.append("normalize")
        values = [f"{name}={getattr(settings, name)}" for name in names]
        return " ".join([self.name, f"v{self.version}", *values])

    def input_key(self, digest: str, draws_key: str, label: str, run_key: str) -> str:
        """Names what the step sees of one class, whose rows have this `digest`."""
        key = digest if self.sees is Sees.STORED else draws_key
        return f"{key} {run_key} {label}" if self.run_key or self.sees is Sees.NULL else key


@dataclass(frozen=True, kw_only=True)
class PerCloud(ClassStep):
    """Any function of one cloud, which it gets as a NumPy array."""

    function: Callable[[np.ndarray, CloudInfo, Settings], Outcome | Unfinished]


@dataclass(frozen=True, kw_only=True)
class DistanceStep(ClassStep):
    """A step that shares the distances with others. Its `cost` is what it adds to theirs."""

    uses_gpu: bool = True
    neighbours: Callable[[Settings], int] = lambda settings: 0  # that each point must know
    needs_matrix: bool = False  # all n × n distances, which a large cloud otherwise does not keep
    needs_float64: bool = False  # for the products of every cloud, and not just of fine ones
    cost: Callable[[int, int], Cost] = lambda n, p: Cost()

    def points_needed(self, settings: Settings) -> int:
        return max(self.least_points, self.neighbours(settings) + 1)


@dataclass(frozen=True, kw_only=True)
class FromDistances(DistanceStep):
    """A function of several clouds' distances, on either device, with an outcome for each."""

    function: Callable[[Stack, Distances, Settings], Sequence[Outcome | Unfinished]]


@dataclass(frozen=True, kw_only=True)
class AtEachPoint(DistanceStep):
    """Values at each point, from the distances among its neighbours, averaged over the cloud."""

    # Gives a row for each quantity, with a column for each point.
    function: Callable[[Neighbourhoods, Settings], Array]
    # Names those rows. It is also given each point's distance to its last neighbour.
    name_rows: Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]
    # If this is set, points whose first quantity is NaN are left out, and it is the reason why
    # there is no value when they are most of the cloud.
    no_points_reason: str = ""
    # From those rows, the points at which float32 products were too coarse for this step.
    needs_float64_at: Callable[[np.ndarray], np.ndarray] | None = None


@dataclass(frozen=True, kw_only=True)
class AcrossClasses(Step):
    """A step that sees a whole run, in two stages, so that no process holds all its rows.

    Workers reduce each class to a small outcome with the step `per_class`, which is saved and
    resumed like any other. Once a run's are all in, `function` turns them into an outcome for each
    class. It gets the first draw of each, and the number of points in that draw.
    """

    per_class: ClassStep
    function: Callable[[Sequence[Outcome], Sequence[int], Settings], Sequence[Outcome]]

    def depends_on(self, setting: str, measure: str) -> bool:
        return super().depends_on(setting, measure) or self.per_class.depends_on(setting, measure)


@dataclass(frozen=True, kw_only=True)
class WholeRun(ClassStep):
    """A function of a run's rows, logits or neighbours, with an outcome for each class asked for.

    A value named as a measure, followed by `_se`, is that measure's standard error.
    """

    sees: Sees = Sees.STORED
    function: Callable[[RunView, Settings], Sequence[Outcome]]
    reads: Reads = Reads.ROWS
    run_cost: Callable[[int, int, int], Cost] = _over_the_graph  # given rows, features and classes

    # The meanings of values that become variables of the Dataset, and are no measures.
    figures: Mapping[str, str] = field(default_factory=dict)
    # An outcome's data holds the class's entries under the table's name, as a list of tuples.
    table: Table | None = None

    @property
    def reads_a_graph(self) -> bool:
        return bool(self.reads & (Reads.KNN | Reads.KNN_IN_TRAINING))

    def key(self, settings: Settings) -> str:
        """It includes the keys of what it reads, so a step need not list their settings."""
        keys = [super().key(settings)]
        if self.reads:
            keys.append(f"rows normalize={settings.normalize}")  # which are odd is in the input key
        if self.reads_a_graph:
            keys.append(knn_graph.graph_key(settings))
        return " < ".join(keys)
