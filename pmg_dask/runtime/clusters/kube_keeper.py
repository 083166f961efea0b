"""What the keeper's pod runs: it ends once the driver has gone, however that went.

Its Job owns the sweep's other objects, and is deleted when it ends. Kubernetes then deletes those.

    python -m pmg_dask.runtime.clusters.kube_keeper ADDRESS KEYS WAIT GRACE
"""

import sys
import time
from typing import Any

from distributed import Security

from pmg_dask.errors import ClusterError
from pmg_dask.runtime import calls
from pmg_dask.runtime.clusters.existing import open_client

_HEARTBEAT_SECONDS = 30  # a client gives a sign every five


def main(address: str, keys: str, wait: float, grace: float) -> None:
    """`wait` is the seconds to wait for the scheduler, and `grace` those without a driver."""
    cert, key = f"{keys}/cert.pem", f"{keys}/key.pem"
    security = Security(tls_ca_file=cert, tls_client_cert=cert, tls_client_key=key)
    try:
        with open_client(address, security, wait) as client:
            seen = time.monotonic()
            while time.monotonic() - seen < grace:
                time.sleep(1)
                if calls.ask(client, lambda: client.run_on_scheduler(_others, client.id)):
                    seen = time.monotonic()
    except ClusterError as error:
        print(error)


def _others(own: str, dask_scheduler: Any) -> int:
    """Runs in the scheduler, and counts the other clients that are alive."""
    return sum(
        name.startswith("Client-") and name != own
        for name, client in dask_scheduler.clients.items()
        if time.time() - client.last_seen < _HEARTBEAT_SECONDS
    )


if __name__ == "__main__":
    # By its own name, so that the scheduler imports `_others` and is sent no bytecode.
    from pmg_dask.runtime.clusters import kube_keeper

    kube_keeper.main(sys.argv[1], sys.argv[2], float(sys.argv[3]), float(sys.argv[4]))
