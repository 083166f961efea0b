"""Sweeping files that are in no store yet."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from pmg_dask._base.files import Folder
from pmg_dask.errors import InputError, OptionError
from pmg_dask.importing.from_files import Destination, import_files
from pmg_dask.importing.placing import place_files
from pmg_dask.importing.roles import Hints
from pmg_dask.results.folder import OWN_STORE, ResultsFolder
from pmg_dask.store.embeddings import Store


def are_files(sources: Sequence[str]) -> bool:
    """Whether these are files or folders to import, and not one store."""
    if len(sources) > 1:
        return True
    if not Folder(sources[0]).local or not (path := Path(sources[0])).exists():
        return Folder(sources[0]).local and Path(sources[0]).suffix not in ("", ".zarr")
    return path.is_file() or not (Store(path).is_store() or Folder(path).is_blank())


def import_beside(
    files: Sequence[str], out: str, pattern: str | None, dry_run: bool, say: Callable[[str], None]
) -> tuple[str, list[dict[str, str]]]:
    """Copy files into the results folder's own store. Gives that, and the axes of their runs."""
    folder = ResultsFolder(out)
    folder.check()
    store, places = Store(f"{folder.url}/{OWN_STORE}"), []
    try:
        runs, skipped = place_files(list(map(Path, files)), pattern, {}, Hints())
        for file, what in skipped.items():
            say(f"{file}: taken as {what}")
        with ExitStack() as stack:
            if not dry_run:
                stack.enter_context(folder.claim())
            for receipts in import_files(runs, Destination(store, True, dry_run), Hints()):
                for axes, receipt in receipts:
                    places.append(axes)
                    say(receipt)
    except OptionError as error:
        raise InputError(f"{error} (`pmg import` has that option, and makes a store)") from error
    return store.url, places
