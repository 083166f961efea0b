"""Each setting is typed and described once, in its `Section`. This shows that to `help`."""

import inspect
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import ByteSize
from pydantic.fields import FieldInfo

from pmg_dask._base.validation import Section

_WIDTH = 92


def default_text(field: FieldInfo) -> str:
    """The default as a settings file would hold it, or nothing if the description must say."""
    default = field.default
    if isinstance(default, bool):
        return str(default).lower()
    if isinstance(default, ByteSize):
        return f'"{default // 2**30}G"'
    if isinstance(default, str):
        return f'"{default}"'
    return f"{default:g}" if isinstance(default, int | float) else ""


def type_text(annotation: Any) -> str:
    """A type in numpydoc's words, such as "{'auto'} or int"."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return type_text(arguments[0])
    if origin is Literal:
        return f"{{{', '.join(map(repr, arguments))}}}"
    if origin is tuple:
        return f"list of {type_text(arguments[0])}"
    if origin is dict or (isinstance(annotation, type) and issubclass(annotation, Section)):
        return "dict"
    if arguments:  # a union
        return " or ".join(type_text(each) for each in arguments if each is not type(None))
    return str(annotation.__name__)


def described[F: Callable[..., Any]](
    section: type[Section], only: Sequence[str] | None = None, **texts: str
) -> Callable[[F], F]:
    """Spell out a function's `**settings`, in its signature and in its docstring.

    They take the place of the docstring's line `{settings}`. `texts` fill other such lines.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        named = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        fields = {
            name: section.model_fields[name]
            for name in only or section.model_fields
            if name not in signature.parameters
        }
        for name, field in fields.items():
            default = None if isinstance(field.default, Section) else field.default
            named.append(
                inspect.Parameter(
                    name,
                    inspect.Parameter.KEYWORD_ONLY,
                    default=None if field.is_required() else default,
                    annotation=field.annotation,
                )
            )
        function.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
        fillings = texts | {"settings": "\n".join(_entry(*each) for each in fields.items())}
        function.__doc__ = re.sub(
            r"(?m)^( *)\{(\w+)\}$",
            lambda line: textwrap.indent(fillings[line[2]], line[1]),
            function.__doc__ or "",
        )
        return function

    return decorate


def _entry(name: str, field: FieldInfo) -> str:
    default = f"default {field.default!r}" if default_text(field) else "optional"
    description = textwrap.indent(textwrap.fill(field.description or "", _WIDTH), "    ")
    return f"{name} : {type_text(field.annotation)}, {default}\n{description}"
