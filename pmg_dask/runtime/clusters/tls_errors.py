"""Keeping one broken TLS connection from breaking the others of its thread.

After a failed system call, Python leaves the error in OpenSSL's queue, which the thread shares. The
next read of a healthy connection then raises it too (CPython issue 148594). So a worker that died
would cut the driver off from its scheduler.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


@contextmanager
def _forgetting_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not isinstance(error, ssl.SSLError):  # for which Python does empty the queue
            with suppress(ssl.SSLError):
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none, so that this fails")
        raise


class _Socket(ssl.SSLSocket):
    def do_handshake(self, *arguments: Any) -> None:
        with _forgetting_errors():
            super().do_handshake(*arguments)

    def read(self, *arguments: Any) -> Any:
        with _forgetting_errors():
            return super().read(*arguments)

    def send(self, *arguments: Any) -> int:
        with _forgetting_errors():
            return super().send(*arguments)


def dask_setup(server: object = None) -> None:
    """Mend this process's later connections. Dask calls this where the module is preloaded."""
    ssl.SSLContext.sslsocket_class = _Socket
