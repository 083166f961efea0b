"""Time a parallax check of a perceptron, beside loops that ask about one edge at a time.

    python -m benchmarks.parallax [cyclooctane.npy] [--device cuda] [--samples 15 63]

Without the file it uses a torus in 24 dimensions. The perceptron is scikit-learn's, or with
--device the same weights in torch.
"""

import argparse
import platform
import time
import warnings

import numpy as np
from sklearn.neural_network import MLPClassifier

from pmg_dask.parallax import check, farthest_points
from pmg_dask.parallax.edges import coarse_to_fine

CASES = [(500, 0.75, 2), (5000, 0.65, 1)]  # points, cutoff, max_dim: cutoffs are past the deaths
LOOPED_EDGES = 2000, 100  # the loops' times are scaled up from this many random edges


def torus(rng):
    u, v = rng.uniform(0, 2 * np.pi, (2, 6040))
    x = np.column_stack([1.3 * np.cos(u), 1.3 * np.sin(u), 0.7 * np.cos(v), 0.7 * np.sin(v)])
    return x @ np.linalg.qr(rng.normal(size=(24, 4)))[0].T


def perceptron(x, device, rng):
    """The model as `check` takes it, and as a plain function for the loops."""
    both = np.concatenate([x, x + rng.uniform(-0.3, 0.3, x.shape)], dtype=x.dtype)
    real = np.arange(len(both)) < len(x)
    with warnings.catch_warnings(action="ignore"):
        fitted = MLPClassifier((64, 64), max_iter=60, random_state=0).fit(both, real.astype(int))
    for weight in fitted.coefs_:  # decayed weights turn subnormal, which slows some CPUs down
        weight[np.abs(weight) < 1e-12] = 0
    if not device:
        return fitted, lambda points: fitted.predict(points) == 1

    import torch

    layers = []
    for weight, bias in zip(fitted.coefs_, fitted.intercepts_, strict=True):
        layers += [torch.nn.Linear(*weight.shape), torch.nn.ReLU()]
        layers[-2].load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
    network = torch.nn.Sequential(*layers[:-1]).to(device).eval().requires_grad_(False)
    return network, lambda points: network(torch.from_numpy(points).to(device)).cpu().numpy() >= 0


def loops(x, result, accepts, samples, rng):
    """Seconds for all the edges: with a call per edge, and with a call per sample of each."""
    edges = result.survey.edges
    t = np.array(coarse_to_fine(samples), x.dtype)[:, None]
    ways = [
        lambda points: accepts(points).all(),
        lambda points: all(accepts(point[None]).all() for point in points),
    ]
    for count, ask in zip(LOOPED_EDGES, ways, strict=True):
        drawn = rng.integers(result.edges, size=count)
        ends = edges.rows[edges.graph.low[drawn]], edges.rows[edges.graph.high[drawn]]
        began = time.perf_counter()
        kept = [ask(x[a] + t * (x[b] - x[a])) for a, b in zip(*ends, strict=True)]
        yield (time.perf_counter() - began) * result.edges / count
        assert np.mean(kept == np.isnan(result.survey.exits[drawn])) > 0.98


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?")
    parser.add_argument("--device")
    parser.add_argument("--samples", type=int, nargs="+", default=[15, 63])
    given = parser.parse_args()
    rng = np.random.default_rng(0)
    x = (np.load(given.file) if given.file else torus(rng)).astype(np.float32)
    model, accepts = perceptron(x, given.device, rng)
    check(x, model, label=1, landmarks=200, max_dim=0)  # loads the kernels
    print(f"{platform.machine()}, {f'torch on {given.device}' if given.device else 'scikit-learn'}")
    print(
        "points  cutoff  up to  samples      edges     queries  model s  Ripser s  other s  other"
        "  | speed-up of the queries (and of the whole) over a call per edge, per sample"
    )
    for n, cutoff, max_dim in CASES:
        points = x[farthest_points(x, n, first=0).rows]
        for samples in given.samples:
            settings = dict(cutoff=cutoff, max_dim=max_dim, samples=samples, landmarks="all")
            began = time.perf_counter()
            result = check(points, model, label=1, **settings)
            whole = time.perf_counter() - began
            inside, ripser, _ = result.seconds
            other = whole - inside - ripser
            ratios = ", ".join(
                f"{looped / (whole - ripser):.0f}× ({(looped + ripser) / whole:.0f}×)"
                for looped in loops(points, result, accepts, samples, rng)
            )
            print(
                f"{n:6,}  {cutoff:6}  {f'H{max_dim}':>5}  {samples:7}  {result.edges:9,}  "
                f"{result.queries:10,}  {inside:7.2f}  {ripser:8.2f}  {other:7.2f}  "
                f"{other / whole:5.0%}  | {ratios}",
                flush=True,
            )


if __name__ == "__main__":
    main()
