# ruff: noqa: E402
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmg_dask as pmg
from tests.helpers import gaussian, rotate, sphere
from tests.models.helpers import need_torch

torch = need_torch()

from pmg_dask.models import GeometricPenalty

MEASURES = ["tle", "mle", "curvature", "paper_curvature"]


def bent(n, dim, seed=0, p=12):
    """A noisy sphere, on which every measure is well above zero."""
    noise = 0.01 * np.random.default_rng(seed).normal(size=(n, p))
    return rotate(sphere(n, dim, seed=seed), p, seed) + noise


def batch(*clouds, device="cpu"):
    labels = np.repeat(np.arange(len(clouds)), [len(cloud) for cloud in clouds])
    order = np.random.default_rng(0).permutation(len(labels))
    return (torch.tensor(v[order], device=device) for v in (np.concatenate(clouds), labels))


def measured(cloud, measure, **settings):
    return pmg.measure(cloud, [measure], **settings)[measure]


@pytest.mark.parametrize("measure", MEASURES)
def test_whole_classes_give_the_mean_and_deviation_of_the_measure(measure, device):
    clouds = [
        bent(n, 3, seed) * (1 + seed * np.arange(12) / 9) for seed, n in enumerate([90, 120, 150])
    ]
    expected = [measured(cloud, measure, tangent_dim=3) for cloud in clouds]
    assert min(expected) > 0.05
    penalty = GeometricPenalty(3, 12, measure, weight=2, spread=3, memory=150, tangent_dim=3)
    loss = penalty.to(device)(*batch(*clouds, device=device))
    np.testing.assert_allclose(penalty.class_values().cpu(), expected, rtol=1e-3)
    assert loss.item() == pytest.approx(2 * np.mean(expected) + 3 * np.std(expected), rel=1e-3)


def test_tle_is_that_of_scikit_dimension():
    skdim = pytest.importorskip("skdim")
    x = gaussian(80, 10)
    loss = GeometricPenalty(1, 10, weight=1).double()(*batch(x))
    assert loss.item() == pytest.approx(skdim.id.TLE().fit(x, n_neighbors=20).dimension_, rel=1e-6)


@pytest.mark.parametrize("measure", MEASURES)
def test_real_embeddings_agree_with_the_measure(measure, data):
    with np.load(data / "cifar100" / "resnet18_0_test.npz") as run:
        x = run["embeddings"][run["labels"] == 3].astype("f4")
    loss = GeometricPenalty(1, 512, measure, weight=1)(*batch(x))
    assert loss.item() == pytest.approx(measured(x, measure), rel=2e-3, abs=1e-4)


@pytest.mark.parametrize("measure", MEASURES)
def test_gradient_check(measure, device):
    penalty = GeometricPenalty(3, 4, measure, weight=1, spread=2, memory=60, k=12, tangent_dim=2)
    penalty.to(device).double()
    clouds = [bent(60, 2, seed, p=4) for seed in range(3)]
    penalty(*batch(*(cloud[:56] for cloud in clouds), device=device))
    x, labels = batch(*(cloud[56:] for cloud in clouds), device=device)
    penalty.eval()
    assert torch.autograd.grad(penalty(x.requires_grad_(), labels), x)[0].abs().min() > 0
    assert torch.autograd.gradcheck(lambda x: penalty(x, labels), x, eps=1e-7, nondet_tol=1e-10)


def descend(penalty, clouds, steps, rate):
    """Move the points themselves, in batches far smaller than a neighbourhood."""
    x, labels = batch(*clouds)
    optimiser = torch.optim.Adam([x.requires_grad_()], rate)
    penalty(x.detach(), labels)
    for step in range(steps):
        rows = torch.arange(16 * step, 16 * step + 16) % len(x)
        optimiser.zero_grad()
        penalty(x[rows], labels[rows]).backward()
        optimiser.step()
    return [x.detach()[labels == label].numpy() for label in range(len(clouds))]


@pytest.mark.parametrize("measure", MEASURES)
def test_descent_lowers_the_measure(measure):
    clouds = [bent(64, 3, seed) for seed in range(2)]
    penalty = GeometricPenalty(2, 12, measure, weight=1, memory=64, tangent_dim=3)
    for before, after in zip(clouds, descend(penalty, clouds, 120, 0.01), strict=True):
        assert measured(after, measure, tangent_dim=3) < 0.9 * measured(
            before, measure, tangent_dim=3
        )


def test_descent_on_the_spread_brings_classes_together():
    clouds = [gaussian(64, 12, seed) * 0.5 ** (seed * np.arange(12) / 3) for seed in range(3)]
    moved = descend(GeometricPenalty(3, 12, spread=1, memory=64), clouds, 200, 0.02)
    before, after = (np.std([measured(x, "tle") for x in each]) for each in (clouds, moved))
    assert after < before / 2


@given(st.lists(st.lists(st.integers(0, 2), max_size=20), max_size=6))
def test_memory_holds_the_latest_points_of_each_class(batches):
    penalty = GeometricPenalty(3, 2, weight=1, memory=6, k=3)
    generator, arrived = torch.Generator().manual_seed(0), [[], [], []]
    for labels in batches:
        x = torch.randn(len(labels), 2, generator=generator)
        assert penalty(x, torch.tensor(labels, dtype=torch.long)).isfinite()
        for point, label in zip(x.tolist(), labels, strict=True):
            arrived[label].append(point)
    for ring, points in zip(penalty.points, arrived, strict=True):
        assert sorted(ring[: min(6, len(points))].tolist()) == sorted(points[-6:])


@given(st.sampled_from(MEASURES), st.floats(-5, 5), st.integers(0, 99))
def test_scale_and_place_do_not_matter(measure, exponent, seed):
    x = bent(40, 2, seed)
    penalty = GeometricPenalty(1, 12, measure, weight=1, tangent_dim=2).double().eval()
    moved = penalty(*batch((x + 100) * 10**exponent))
    assert moved.item() == pytest.approx(penalty(*batch(x)).item(), rel=1e-5)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(
    "cloud",
    [
        np.ones((50, 12)),
        np.repeat(gaussian(25, 12), 2, axis=0),
        np.outer(np.arange(50.0), np.ones(12)),
        np.pad(np.indices((7, 7)).reshape(2, -1).T, ((0, 0), (0, 10))).astype(float),
        np.vstack([gaussian(49, 12), np.full((1, 12), np.inf)]),
        gaussian(3, 12),
    ],
    ids=["collapsed", "twins", "line", "grid", "overflow", "too few"],
)
def test_degenerate_classes_have_finite_gradients(measure, cloud):
    x, labels = batch(cloud, gaussian(3, 12))
    penalty = GeometricPenalty(2, 12, measure, weight=1, spread=1)
    loss = penalty(x.requires_grad_(), labels)
    loss.backward()
    assert loss.isfinite()
    assert x.grad.isfinite().all()
    assert penalty.points.isfinite().all()


def test_it_is_zero_until_a_class_has_enough_points():
    penalty = GeometricPenalty(1, 12, weight=1)
    x, labels = batch(gaussian(21, 12))
    assert penalty(x[:20], labels[:20]) == 0
    assert penalty.class_values().isnan().all()
    assert penalty(x[20:], labels[20:]) > 1


@pytest.mark.parametrize("measure", MEASURES)
def test_training_clips_the_gradient_of_curvature_only(measure):
    x, labels = batch(gaussian(90, 12))
    exact, trained = (
        torch.autograd.grad(penalty.train(mode)(x.requires_grad_(), labels), x)[0].norm(dim=1)
        for mode in (False, True)
        for penalty in [GeometricPenalty(1, 12, measure, weight=1, clip=1.5, tangent_dim=2)]
    )
    limit = 1.5 * exact.log().mean().exp()
    assert exact.max() > limit
    torch.testing.assert_close(
        trained, exact.clamp(max=limit) if "curv" in measure else exact, rtol=1e-4, atol=0
    )


def test_ignored_labels_change_nothing():
    x, labels = batch(gaussian(30, 12), gaussian(30, 12, 1))
    penalty = GeometricPenalty(2, 12, weight=1).eval()
    assert penalty(x, -100 * labels) == penalty(x[labels == 0], labels[labels == 0])


def test_refusals():
    for settings, words in [
        ({}, "needs a weight"),
        ({"weight": 1, "memory": 20}, "more than the 20"),
        ({"weight": 1, "measure": "holes"}, "'tle'"),
        ({"wieght": 1}, "did you mean 'weight'"),
    ]:
        with pytest.raises(pmg.InputError, match=words):
            GeometricPenalty(2, 4, **settings)
    penalty = GeometricPenalty(2, 4, weight=1)
    with pytest.raises(pmg.InputError, match=r"\(n, 4\)"):
        penalty(torch.zeros(2, 5), torch.tensor([0, 1]))
    with pytest.raises(pmg.InputError, match="from 0 to 1"):
        penalty(torch.zeros(2, 4), torch.tensor([0, 2]))
