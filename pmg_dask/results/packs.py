"""The files of records in a results folder. docs/formats.md describes them.

A pack is written for each arrival. Since small files are slow to read, and count against quotas,
every few hundred of them are joined into a bundle.
"""

import re
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgpack
import xxhash

from pmg_dask._base.files import Folder
from pmg_dask.measures.outcome import Outcome
from pmg_dask.plan.records import Record
from pmg_dask.results import format1, format2, saved_plan

FOLDER = "cells"

_NAME = re.compile(r"(\d+)-([0-9a-f]{16})\.(msgpack|bundle)")
_PACKS_PER_BUNDLE = 256
_BUNDLE_BYTES = 2**26


class Packs:
    """A name ends in the digest of its content. What is damaged is passed over."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._saved = 0

    def names(self) -> list[str]:
        """In the order of writing, which brings a run's classes together and so saves memory."""
        return [name for name in self._folder.names(FOLDER) if _NAME.fullmatch(name)]

    def save(self, records: Sequence[Record], device: str) -> None:
        by_step: dict[str, list[Any]] = {}
        for input_key, step_key, draws in records:
            by_step.setdefault(step_key, []).append((input_key, draws))
        # Each step's records are packed apart, so that a reader can pass over the others.
        steps = {step_key: msgpack.packb(each) for step_key, each in by_step.items()}
        data = msgpack.packb({"format": saved_plan.FORMAT, "device": device, "steps": steps})
        self._write(f"{time.time_ns():020}", data, "msgpack")
        self._saved += 1
        if self._saved % _PACKS_PER_BUNDLE == 0:
            self.compact()

    def compact(self) -> None:
        """Bundle the packs, if they are many. Each is deleted once its bundle is on the disk."""
        loose = [name for name in self.names() if name.endswith(".msgpack")]
        for start in range(0, len(loose) - _PACKS_PER_BUNDLE + 1, _PACKS_PER_BUNDLE):
            names, entries, size = loose[start : start + _PACKS_PER_BUNDLE], {}, 0
            for name, data in self._folder.read_all(names, FOLDER):
                entries[name] = msgpack.packb([name, data or b""])
                size += len(entries[name])
                if size > _BUNDLE_BYTES or name == names[-1]:
                    written = next(iter(entries)).partition("-")[0]
                    self._write(written, b"".join(entries.values()), "bundle")
                    self._folder.remove_files([f"{FOLDER}/{each}" for each in entries])
                    entries, size = {}, 0

    def read(self, step_keys: Container[str]) -> Iterator[tuple[list[Record], str]]:
        """The records of these steps, pack by pack, with the device that computed them."""
        for data in self._contents():
            pack = msgpack.unpackb(data)
            if "format" not in pack:
                yield format1.upgrade_records(pack["records"], step_keys), pack["device"]
                continue
            records = []
            for step_key, packed in pack["steps"].items():
                if step_key in step_keys:
                    records += _unpacked(step_key, packed)
                elif pack["format"] == 2 and (steps := format2.shares_of(step_key, step_keys)):
                    for record in _unpacked(step_key, packed):
                        records += format2.upgrade_record(record, steps)
            yield records, pack["device"]

    def intact(self) -> list[str]:
        """The names of the files that are as they were written."""
        files = self._folder.read_all(self.names(), FOLDER)
        return [name for name, data in files if data and _is_intact(name, data)]

    def _write(self, written: str, data: bytes, kind: str) -> None:
        name = f"{FOLDER}/{written}-{xxhash.xxh3_64_hexdigest(data)}.{kind}"
        self._folder.write(name, data, durable=kind == "bundle")

    def _contents(self) -> Iterator[bytes]:
        waiting, listed = self.names(), set[str]()
        while waiting:
            listed.update(waiting)
            has_moved = False
            for name, data in self._folder.read_all(waiting, FOLDER):
                has_moved |= data is None  # a sweep has bundled it meanwhile
                packs = _unbundled(data) if data and name.endswith(".bundle") else [(name, data)]
                yield from (pack for own, pack in packs if pack and _is_intact(own, pack))
            waiting = [name for name in self.names() if name not in listed] if has_moved else []


def _unpacked(step_key: str, packed: bytes) -> list[Record]:
    return [
        Record(input_key, step_key, list(map(Outcome._make, draws)))
        for input_key, draws in msgpack.unpackb(packed)
    ]


def _is_intact(name: str, data: bytes) -> bool:
    return f"-{xxhash.xxh3_64_hexdigest(data)}." in name


def _unbundled(data: bytes) -> list[tuple[str, bytes]]:
    """The names and contents of a bundle's packs, as far as it can be read."""
    unpacker = msgpack.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    packs = []
    with suppress(ValueError, TypeError):
        for name, pack in unpacker:
            if isinstance(name, str) and isinstance(pack, bytes):
                packs.append((name, pack))
    return packs
