"""What a worker job runs: find the address at which this node reaches the driver, and go on.

python -m pmg_dask.runtime.clusters.slurm_join MODULE tls://HOST,HOST:PORT OPTION...
"""

import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

_CONNECT_SECONDS = 5


def main(module: str, addresses: str, *options: str) -> None:
    joined, _, port = addresses.removeprefix("tls://").rpartition(":")
    hosts = joined.split(",")
    with ThreadPoolExecutor(len(hosts)) as pool:
        faults = list(pool.map(lambda host: _fault(host, int(port)), hosts))
    if all(faults):
        tried = ", ".join(f"{host} ({fault})" for host, fault in zip(hosts, faults, strict=True))
        sys.exit(
            f"{socket.gethostname()} cannot reach the driver's port {port} at {tried}: set "
            "slurm.port to one that is open, or use --submit"
        )
    address = f"tls://{hosts[faults.index('')]}:{port}"
    os.execv(sys.executable, [sys.executable, "-P", "-m", module, address, *options])


def _fault(host: str, port: int) -> str:
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        return error.strerror or "timed out"
    return ""


if __name__ == "__main__":
    main(*sys.argv[1:])
