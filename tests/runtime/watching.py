"""Starting sweeps as processes, and looking at what they do."""

import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cache

import msgpack
import psutil

from tests.helpers import PMG


def until(attempt, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := attempt()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


@contextmanager
def running(words, **options):
    """A process that is killed, with its children, when the block ends."""
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    started = psutil.Popen(list(map(str, words)), text=True, **options)
    try:
        yield started
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in [*started.children(recursive=True), started]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        started.communicate()


def driver(store, out, *options, **kwargs):
    return running([*PMG, "run", store, "--out", out, *options], stderr=subprocess.PIPE, **kwargs)


def saved_records(file):
    """The input key and the step key of each."""
    steps = msgpack.unpackb(file.read_bytes())["steps"]
    return [(key, step) for step, packed in steps.items() for key, _ in msgpack.unpackb(packed)]


def wait_for_results(out, packs=1):
    """Until so many files hold measures, and not the screening and purity that come first."""
    first = "screening", "purity"
    holds_measures = cache(lambda file: not saved_records(file)[0][1].startswith(first))
    until(lambda: sum(map(holds_measures, out.glob("cells/*.msgpack"))) >= packs)


def assert_succeeds(started):
    errors = started.communicate(timeout=240)[1]
    assert started.returncode == 0, errors
    assert "Traceback" not in errors
    return errors


def assert_nothing_saved_twice(out):
    files = out.glob("cells/*.msgpack")
    saved = Counter(record for file in files for record in saved_records(file))
    assert set(saved.values()) == {1}


def assert_gone(processes):
    def alive(each):
        with suppress(psutil.NoSuchProcess):
            return each.is_running() and each.status() != psutil.STATUS_ZOMBIE

    until(lambda: not any(map(alive, processes)), 60)


def listening(processes):
    """The addresses on which these processes accept connections."""
    found = []
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            found += [c.laddr for c in each.net_connections() if c.status == psutil.CONN_LISTEN]
    return found
