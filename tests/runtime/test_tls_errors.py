"""A peer that vanishes must not break the other connections of a thread."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from pmg_dask.runtime.clusters.base import new_keys


def connection(security):
    ends = socket.socketpair()
    server = security.get_listen_args("scheduler")["ssl_context"]
    client = security.get_connection_args("worker")["ssl_context"]
    with ThreadPoolExecutor(1) as pool:
        theirs = pool.submit(client.wrap_socket, ends[1])
        return server.wrap_socket(ends[0], server_side=True), theirs.result()


def test_a_broken_pipe_stays_with_its_own_connection():
    security, _ = new_keys()
    (healthy, peer), (broken, gone) = connection(security), connection(security)
    with healthy, peer, broken:
        gone.close()
        with pytest.raises((BrokenPipeError, ssl.SSLError)):
            broken.send(b"anyone there?")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
