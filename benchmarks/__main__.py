"""python -m benchmarks [--quick] [--gpu] [PART ...]"""

import argparse
import os
import subprocess
import sys

from llvmlite.binding import get_host_cpu_features

from benchmarks.common import ONE_CORE, ROOT

# Each part's module, and whether this process and its children keep to one thread each.
PARTS = {
    "speed": ("kernels", True),
    "cliffs": ("kernels", True),
    "others": ("kernels", True),
    "small": ("interfaces", True),
    "memory": ("kernels", True),
    "interfaces": ("interfaces", False),
    "shards": ("importing", False),
    "forecast": ("diagnosis", True),
    "constants": ("constants", True),
    "label_noise": ("diagnosis", False),
    "remedy": ("remedies", False),
    "offsets": ("remedies", False),
    "no_harm": ("remedies", True),
    "suspects": ("diagnosis", False),
    "diagnosing": ("diagnosis", True),
    "coverage": ("coverage", False),
    "neighbours": ("whole_runs", True),
    "growth": ("whole_runs", False),
    "scaling": ("sweeps", True),
    "overhead": ("sweeps", False),
    "gpu": ("gpu", True),
}


def best_blas():
    """faiss brings an OpenBLAS that does not know newer CPUs, so every copy is told the kernel."""
    features = get_host_cpu_features()
    kernel = "SkylakeX" if features.get("avx512bw") else "Haswell" if features.get("avx2") else None
    given = {name: value for name, value in os.environ.items() if name != "OPENBLAS_L2_SIZE"}
    return given | ({"OPENBLAS_CORETYPE": kernel} if kernel else {})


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
        environment = best_blas() | (ONE_CORE if one_core else {})
        subprocess.run([sys.executable, "-c", script], env=environment, cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
