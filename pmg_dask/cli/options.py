"""Options: those that several commands take, groups of them, and their help."""

from __future__ import annotations

import inspect
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, get_args, get_type_hints

from typer import Option
from typer.core import TyperCommand

HELP_FLAGS = ["-h", "--help"]
MEASURING = "pmg_dask.measures.settings:Settings"
CLUSTERS = "pmg_dask.runtime.settings:ClusterSettings"
SELECTING = "pmg_dask.plan.selection:Selection"


def option(help: str, *names: str) -> Any:
    """An option whose help says what its default is, if it has one."""
    return Option(*names, help=help, show_default=False)


def setting(section: str, name: str, *names: str) -> Any:
    """An option whose help is the description of a field of the settings `module:Class`.

    Importing the settings is slow, so only a request for help does it. Call this within an
    annotation, which is evaluated for the named command alone. That takes the `__future__` import,
    without which a dataclass evaluates its own at once.
    """
    if set(HELP_FLAGS).isdisjoint(sys.argv):
        return Option(*names)
    from pmg_dask._base.reference import default_text

    field = pkgutil.resolve_name(section).model_fields[name]
    default = "" if field.default is False else default_text(field).strip('"')
    text = f"{field.description} By default, {default}." if default else field.description
    return option(text, *names)


class Command(TyperCommand):
    """A command whose help lists each group of options under its own heading."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        parameter: Any
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            heading = getattr(parameter, "rich_help_panel", None) or usual
            sections.setdefault(heading, []).append(parameter.get_help_record(ctx))
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


class Group:
    """Options that belong together: a dataclass, whose docstring is their heading."""

    def given(self) -> dict[str, Any]:
        """Those that the user set, by name."""
        values = vars(self).items()
        return {name: value for name, value in values if value is not None and value is not False}


def with_groups(function: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each `Group` parameter as options, and gather them again."""
    groups, parameters = {}, []
    for parameter in _keywords_of(function):
        hint = parameter.annotation
        if isinstance(hint, type) and issubclass(hint, Group):
            groups[parameter.name] = hint
            for field in _keywords_of(hint):
                get_args(field.annotation)[1].rich_help_panel = str(hint.__doc__).rstrip(".")
                parameters.append(field)
        else:
            parameters.append(parameter)

    @wraps(function)
    def flat(**options: Any) -> None:
        gathered = {
            name: group(**{field: options.pop(field) for field in group.__annotations__})
            for name, group in groups.items()
        }
        function(**options, **gathered)

    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat


def _keywords_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Its parameters as keywords, which may come in any order, with their annotations evaluated."""
    hints = get_type_hints(function, include_extras=True)
    return [
        parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=hints[name])
        for name, parameter in inspect.signature(function).parameters.items()
    ]


StoreToFill = Annotated[str, Option(help="The store's path or URL. It is made if need be.")]
Replace = Annotated[bool, option("Replace stored runs that have other data.", "--replace")]
Pattern = Annotated[
    str | None,
    option("Read the axes, and any {shard}, from file names, as in '{model}_{seed}_{split}.npz'."),
]
DryRun = Annotated[bool, option("Show the plan, and start nothing.", "--dry-run")]


@dataclass(frozen=True)
class Where(Group):
    """Where the work runs."""

    cluster: Annotated[str | None, setting(CLUSTERS, "cluster")] = None
    workers: Annotated[int | None, setting(CLUSTERS, "workers")] = None
    dashboard: Annotated[str | None, setting(CLUSTERS, "dashboard")] = None


@dataclass(frozen=True)
class Cells(Group):
    """Which cells to sweep (separate names by commas)."""

    models: Annotated[str | None, setting(SELECTING, "model")] = None
    seeds: Annotated[str | None, setting(SELECTING, "seed")] = None
    classes: Annotated[str | None, setting(SELECTING, "label")] = None

    def as_settings(self) -> dict[str, Any]:
        return {"select": {"model": self.models, "seed": self.seeds, "label": self.classes}}
