"""python -m benchmarks [--quick] [--gpu] [PART ...]"""

import argparse
import os
import subprocess
import sys

from benchmarks.common import ONE_CORE, ROOT

# Each part's module, and whether this process and its children keep to one thread each.
PARTS = {
    "speed": ("kernels", True),
    "memory": ("kernels", True),
    "interfaces": ("interfaces", False),
    "shards": ("importing", False),
    "forecast": ("diagnosis", False),
    "remedy": ("diagnosis", False),
    "suspects": ("diagnosis", False),
    "coverage": ("coverage", False),
    "neighbours": ("whole_runs", True),
    "growth": ("whole_runs", False),
    "scaling": ("sweeps", True),
    "overhead": ("sweeps", False),
    "gpu": ("sweeps", True),
}


def main():
    parser = argparse.ArgumentParser(description="Time pmg-dask beside its peers.")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--quick", action="store_true", help="smaller inputs")
    parser.add_argument("--gpu", action="store_true", help="the GPU part alone")
    options = parser.parse_args()
    parts = ["gpu"] if options.gpu else options.parts or [name for name in PARTS if name != "gpu"]
    for name in parts:
        module, one_core = PARTS[name]
        # Thread counts are fixed when NumPy loads, so each part gets a new process.
        script = f"from benchmarks.{module} import {name}; {name}({options.quick})"
        environment = os.environ | (ONE_CORE if one_core else {})
        subprocess.run([sys.executable, "-c", script], env=environment, cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
