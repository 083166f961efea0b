"""The measures that a job takes, with their settings and the steps behind them."""

from collections.abc import Iterable, Sequence
from typing import Any

import cloudpickle

from pmg_dask._base.axes import ABOUT_CELLS, AXES
from pmg_dask._base.validation import split_names, unknown
from pmg_dask.diagnosis.steps import DIAGNOSIS
from pmg_dask.errors import InputError
from pmg_dask.measures.builtin import DEFAULTS, NULL_STEPS, STEPS
from pmg_dask.measures.custom import Function, load_measure, step_of
from pmg_dask.measures.margin import LOGITS
from pmg_dask.measures.purity import PURITY
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import AcrossClasses, ClassStep, Step, WholeRun

type Measures = str | Iterable[str | Function | Step] | None
"""What callers may pass as `measures`."""

_BUILT_IN = {name: step for step in [*STEPS, *NULL_STEPS] for name in step.measures}
_RESERVED = {*_BUILT_IN, *AXES, *ABOUT_CELLS, "label", "cell", "measure", "default"}
_RESERVED |= {"cells", "graphs", "tiles"}  # folders of the results
_RESERVED |= {name for step in [PURITY, *DIAGNOSIS] for name in step.figures}


class Recipe:
    """The settings, and the steps that give the measures named in them.

    Attributes
    ----------
    meanings
        Of the measures, by name and in order.
    figures
        Those of the whole-run steps' other variables, with `risk` first.
    steps
        Those that workers compute for each class, by name.
    whole_run
        Those of them that see a whole run at once.
    across_classes
        The steps that combine the outcomes of a run's classes, by name.
    names
        For each step of either sort, which of its measures are wanted.
    keys
        For each of `steps`, what its outcomes are saved under.
    """

    def __init__(
        self, settings: Settings, custom: Sequence[Step] = (), logits: bool = True
    ) -> None:
        """`custom` holds the steps of any measures in the settings that are not built in.

        Without `logits`, the measures that need them are not among the defaults.
        """
        self.settings, self.custom, self._logits = settings, tuple(custom), logits
        defaults = [name for name in DEFAULTS if logits or name not in LOGITS.measures]
        known = _BUILT_IN | {name: step for step in custom for name in step.measures}
        wanted: list[str] = []
        for name in settings.measures or ["default"]:
            wanted += defaults if name == "default" else [name]
        if settings.null_cloud:
            wanted += [f"null_{name}" for name in wanted if f"null_{name}" in known]

        self.meanings: dict[str, str] = {}
        self.steps: dict[str, ClassStep] = {}
        self.across_classes: dict[str, AcrossClasses] = {}
        self.names: dict[str, list[str]] = {}
        self._step_of: dict[str, Step] = {}
        for name in dict.fromkeys(wanted):
            if name not in known:
                raise unknown("measure", name, known)
            step = self._step_of[name] = known[name]
            self._include(step)
            self.names[step.name].append(name)
            self.meanings[name] = step.measures[name]
        for step in DIAGNOSIS if PURITY.name in self.steps else ():
            self._include(step)
        self.keys = {name: step.key(settings) for name, step in self.steps.items()}
        self.whole_run = {name: s for name, s in self.steps.items() if isinstance(s, WholeRun)}
        figures = [pair for step in self.whole_run.values() for pair in step.figures.items()]
        self.figures = dict(sorted(figures, key=lambda pair: pair[0] != "risk"))

    @classmethod
    def of(cls, settings: Settings, measures: Measures = None) -> Recipe:
        """Take `measures`, or else those of the settings, and load any that are the user's own."""
        given: Any = settings.measures if measures is None else measures
        if given is None:
            return cls(settings)
        if isinstance(given, str):
            given = split_names(given)
        elif not isinstance(given, Iterable):
            given = [given]
        names: list[str] = []
        custom = []
        for each in given:
            measure = load_measure(each) if isinstance(each, str) and ":" in each else each
            if callable(measure) or isinstance(measure, Step):
                custom.append(step := measure if isinstance(measure, Step) else step_of(measure))
                _check_names(step, names)
                if not step.measures:
                    raise InputError(f"the step {step.name!r} names no measure")
                names += step.measures
            else:
                names.append(measure)
        return cls(settings.changed(measures=names), custom)

    def __reduce__(self) -> tuple[Any, ...]:
        """Built-in steps are looked up again on a worker. The user's own are sent to it."""
        return _restore, (self.settings, cloudpickle.dumps(self.custom))

    def changed(self, **settings: Any) -> Recipe:
        return Recipe(self.settings.changed(**settings), self.custom, self._logits)

    def given_logits(self, logits: bool) -> Recipe:
        return Recipe(self.settings, self.custom, logits)

    def moved_by(self, setting: str) -> list[str]:
        """The measures whose values depend on a setting."""
        return [name for name, step in self._step_of.items() if step.depends_on(setting, name)]

    def any_size(self) -> list[str]:
        """The measures whose correlations take classes of any size."""
        return [name for name, step in self._step_of.items() if name in step.any_size]

    def check_size(self, n: int, name: str) -> None:
        """Refuse a cloud that has too many points for a step."""
        for step in self.steps.values():
            if step.most_points and n > step.most_points:
                measure = next(iter(self.names[step.name]), step.name)
                raise InputError(
                    f"{name} has {n:,} points, and the measure {measure!r} stops at "
                    f"{step.most_points:,}: take seeded subsamples with sample_size "
                    f"(--sample-size {step.most_points}), or choose other measures"
                )

    def _include(self, step: Step) -> None:
        self.names.setdefault(step.name, [])
        if isinstance(step, AcrossClasses):
            self.across_classes[step.name] = step
            self._include(step.per_class)
        elif isinstance(step, ClassStep):
            self.steps[step.name] = step


def _restore(settings: Settings, custom: bytes) -> Recipe:
    return Recipe(settings, cloudpickle.loads(custom))


def _check_names(step: Step, taken: Sequence[str]) -> None:
    for name in step.measures:
        if not name.isidentifier() or name in _RESERVED:
            raise InputError(
                f"a measure takes its function's name, and {name!r} is not free for one"
            )
        if name in taken:
            raise InputError(f"two measures are named {name!r}")
