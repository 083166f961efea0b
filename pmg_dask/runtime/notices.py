"""Telling the user what work is waiting for, once, and only if the wait lasts."""

import threading
import time
from collections.abc import Callable, Iterable

_LASTING_SECONDS = 5.0


class Notices:
    """Each source, such as the queue or the workers, states all that it has to say now."""

    def __init__(self, say: Callable[[str], object] = lambda text: None) -> None:
        self._say = say
        self._since: dict[str, dict[str, float]] = {}
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def update(self, source: str, texts: Iterable[str]) -> None:
        with self._lock:
            before, now = self._since.get(source, {}), time.monotonic()
            self._since[source] = {text: before.get(text, now) for text in texts}
        for text in self.current():
            self.tell(text)

    def current(self, lasting: float | None = None) -> list[str]:
        """What has held for so many seconds, or by default for long enough to be said."""
        with self._lock:
            latest = time.monotonic() - (_LASTING_SECONDS if lasting is None else lasting)
            sources = self._since.values()
            return [text for each in sources for text, since in each.items() if since <= latest]

    def tell(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._say(f"Waiting: {text}")
