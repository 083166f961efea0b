"""Rewrite the manual's tables of settings from the package: `python docs/generate.py`.

A table stands between `<!-- settings: module:Class ... -->` and `<!-- end -->`. It has the fields
of each class that is named. Those of a class written as `-module:Class` are left out.
"""

import pkgutil
import re
from pathlib import Path

from pmg_dask._base.reference import default_text

PAGES = sorted(Path(__file__).parent.glob("*.md"))


def table(names):
    fields = {}
    for name in names:
        own = pkgutil.resolve_name(f"pmg_dask.{name.removeprefix('-')}").model_fields
        if name.startswith("-"):
            fields = {key: field for key, field in fields.items() if key not in own}
        else:
            fields |= own
    rows = [
        f"| `{key}` | {default_text(field)} | {field.description} |"
        for key, field in fields.items()
    ]
    return "\n".join(["| Setting | Default | Meaning |", "| --- | --- | --- |", *rows])


def updated(text):
    return re.sub(
        r"(?s)(<!-- settings: (.*?) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n{table(match[2].split())}\n\n{match[3]}",
        text,
    )


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text("utf-8")), "utf-8")
