"""The images or texts of the rows to look at. They enter a report only when they are asked for."""

import base64
import io
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pmg_dask._base.files import Location
from pmg_dask.errors import InputError
from pmg_dask.importing.roles import is_split

_PIXELS = 96
_CHARACTERS = 400
_MOST = 3000  # in a page


class Samples:
    """Finds rows by their ids in a folder of images, or by id or number in a table of texts.

    Attributes
    ----------
    shown
        Each is ``{"image": address}`` or ``{"text": words}``.
    """

    def __init__(self, images: Location | None, texts: Location | None, splits: int) -> None:
        self._images, self._texts, self._splits = images, texts, splits
        self.shown: list[dict[str, str]] = []
        self._positions: dict[tuple[str, object], int | None] = {}
        self._table = cache(self._read_table)

    def position(self, split: str, row: int, name: Any) -> int | None:
        """Where a row's sample is among `shown`, if it has one."""
        if not (self._images or self._texts) or len(self.shown) >= _MOST:
            return None
        if (key := (split, row if name is None else str(name))) not in self._positions:
            sample = self._image(split, name) if self._images else self._text(split, row, name)
            self._positions[key] = len(self.shown) if sample else None
            self.shown += [sample] if sample else []
        return self._positions[key]

    def check(self) -> None:
        """Raise if rows were looked for, and none was there."""
        if self._positions and not self.shown:
            _, name = next(iter(self._positions))
            raise InputError(
                f"none of the rows to look at, such as {name!r}, is in "
                f"{self._images or self._texts}: images are found by the paths that were imported "
                "as ids, and texts by id or by row"
            )

    def _image(self, split: str, name: Any) -> dict[str, str]:
        from PIL import Image, ImageOps

        root = Path(str(self._images).replace("{split}", split)).absolute()
        of_another = self._splits > 1 and is_split(root.name) and root.name != split
        if name is None or of_another:
            return {}
        for file in root / split / str(name), root / str(name):
            # An id is data, and must not bring in a file from elsewhere.
            if ".." in file.parts[len(root.parts) :] or not file.is_relative_to(root):
                continue
            try:
                with Image.open(file) as image:
                    small = ImageOps.contain(ImageOps.exif_transpose(image), (_PIXELS, _PIXELS))
                    small.convert("RGB").save(data := io.BytesIO(), "JPEG", quality=85)
            except OSError, ValueError:
                continue
            return {"image": f"data:image/jpeg;base64,{base64.b64encode(data.getvalue()).decode()}"}
        return {}

    def _text(self, split: str, row: int, name: Any) -> dict[str, str]:
        texts, by_id = self._table(split)
        if name is not None:
            text = by_id.get(str(name))
        elif self._splits > 1 and "{split}" not in str(self._texts) and len(by_id) == len(texts):
            raise InputError(
                "each split numbers its own rows: give a table for each, as in "
                "--texts '{split}.csv'"
            )
        else:
            text = texts[row] if row < len(texts) and by_id else None
        if text is None:
            return {}
        return {"text": f"{text[:_CHARACTERS]}…" if len(text) > _CHARACTERS else text}

    def _read_table(self, split: str) -> tuple[list[str], Mapping[str, str]]:
        """All its texts, and by id those that may be of this split."""
        from pmg_dask.importing.texts import read_texts

        table = read_texts(str(self._texts).replace("{split}", split))
        rows = [i for i, own in enumerate(table.splits) if not split or own in ("", split)]
        by_id = {table.ids[i]: table.texts[i] for i in rows}
        if len(by_id) < len(rows):
            raise InputError(f"ids repeat in {self._texts}, so they do not say which row is meant")
        return table.texts, by_id
