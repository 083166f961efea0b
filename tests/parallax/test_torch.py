import numpy as np
import pytest

from pmg_dask import InputError
from pmg_dask.parallax import ModelError, check
from tests.parallax.shapes import circle, ring

torch = pytest.importorskip("torch", reason="torch is not installed")
nn = torch.nn

from pmg_dask.parallax.loss import margin, matching_loss  # noqa: E402


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU: torch finds none")
    return request.param


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def outside(*last):
    """Class 1 leads outside the radius 0.8, with a logit of 10 (|x|² − 0.64)."""
    head = nn.Linear(2, 3)
    head.weight.data = torch.tensor([[0.0, 0], [10, 10], [0, 0]])
    head.bias.data = torch.tensor([0, -6.4, -50])
    return nn.Sequential(Lambda(torch.square), nn.Dropout(0.5), head, *last)


def test_a_module_accepts_where_its_class_leads(device):
    network = outside()
    result = check(circle(), network, label=1, device=device, path="diagonal")
    assert (result.edges_kept, result.verdict) == (720, "matched")
    assert result.lambda_ball == pytest.approx(0.2, rel=0.01)
    assert result.diagonal.lower[1][0, 1] == pytest.approx(0.9165, abs=0.01)
    assert network[2].weight.device.type == "cpu"
    assert all(part.training for part in network.modules())


@pytest.mark.parametrize(
    "last", [[], [nn.Softmax(1)], [nn.LogSoftmax(1)], [Lambda(lambda z: z.softmax(1))]]
)
def test_a_threshold_is_a_probability_however_the_module_ends(device, last):
    inner = np.sqrt(0.64 + np.log(0.9 / 0.1) / 10)
    found = check(circle(), outside(*last).to(device), label=1, threshold=0.9, max_dim=0)
    assert found.edges_kept == check(circle(), ring(inner), max_dim=0).edges_kept < 720


@pytest.mark.parametrize("last", [[], [nn.Sigmoid()]])
def test_a_lone_logit_is_that_of_class_1(last):
    network = outside(Lambda(lambda logits: logits[:, 1]), *last)
    assert check(circle(), network, max_dim=0).edges_kept == 720


def test_a_function_of_tensors_gets_tensors(device):
    x = torch.tensor(circle(), dtype=torch.float32, device=device)
    network = outside().eval().to(device)
    assert check(x, lambda z: network(z).argmax(dim=1) == 1, max_dim=0).edges_kept == 720


def test_the_same_network_differs_by_layer():
    network = outside().double()
    assert check(circle(), network, label=1).matched
    last_layer = check(circle() ** 2, network[1:], label=1)
    assert last_layer.edges_kept == last_layer.edges
    assert "The model is linear" in repr(last_layer)


@pytest.mark.parametrize(
    ("network", "arguments", "message"),
    [
        (outside(), {}, "has 3 classes: say which"),
        (outside(), {"label": 3}, "unknown class '3'"),
        (outside(), {"label": "cat"}, "give class_names"),
        (outside(), {"label": 0}, "rejects 60 of its 60"),
        (outside(), {"label": 1, "device": "cuda:99"}, "cannot use the device 'cuda:99'"),
        (outside(), {"label": 1, "threshold": 90}, "probability between 0 and 1"),
        (outside(Lambda(torch.sqrt)), {"label": 1}, "NaN"),
        (outside(Lambda(torch.t)), {"label": 1}, r"shape \(3, 60\) for 60 points"),
        (nn.Linear(5, 2), {"label": 1}, "raised RuntimeError"),
    ],
)
def test_an_unusable_module_gets_one_clear_line(network, arguments, message):
    with pytest.raises(InputError, match=message):
        check(circle(), network, **arguments)


def test_the_loss_and_its_gradient_are_those_of_the_definition():
    x = torch.tensor(circle(12))
    weight = torch.tensor([1.5, 0.7], dtype=torch.float64, requires_grad=True)

    def score(points):
        return points**2 @ weight - 0.6

    short, long = [], []
    for i, j in torch.combinations(torch.arange(12)):
        points = [x[i] + k / 4 * (x[j] - x[i]) for k in range(5)]
        depths = torch.stack([(x - point).norm(dim=1).min() for point in points])
        u, v = min(map(score, points)), score(points[depths.argmax()])
        radius = (x[i] - x[j]).norm() / 2
        short += [(1 - u).clamp(min=0)] * int(radius <= 0.3)
        long += [(1 + v).clamp(min=0)] * int(radius >= 0.7 and depths.max() > (x[0] - x[1]).norm())
    expected = sum(short) / len(short) + sum(long) / len(long)
    found = matching_loss(score, x, 0.3, 0.7, samples=3)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, weight) for y in (found, expected)))


def test_the_margin_is_non_negative_where_the_class_is_accepted():
    logits = 2 * torch.randn(200, 4, generator=torch.Generator().manual_seed(0))
    assert torch.equal(margin(logits, 2) >= 0, logits.argmax(dim=1) == 2)
    assert torch.equal(margin(logits, 2, 0.3) >= 0, logits.softmax(dim=1)[:, 2] >= 0.3)


def train(network, x, steps, loss):
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
    return check(x, network)


def filled(seed, device="cpu"):
    """A network that has learnt to tell a circle from a wider one."""
    torch.manual_seed(seed)
    x = torch.tensor(circle(), dtype=torch.float32, device=device)
    network = nn.Sequential(nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 1)).to(device)
    result = train(
        network, x, 200, lambda: ((1 - network(x)).relu() + (1 + network(1.6 * x)).relu()).mean()
    )
    assert result.verdict == "filled"
    return network, x


@pytest.mark.parametrize("seed", [0, 1])
def test_the_loss_takes_a_network_on_a_circle_from_filled_to_matched(device, seed):
    network, x = filled(seed, device)
    result = train(network, x, 600, lambda: matching_loss(network, x, keep=0.3, cut=0.7))
    assert result.verdict == "matched"
    assert not len(result.rejected_rows)


def test_lowering_each_long_edges_least_score_would_reject_the_data_instead():
    network, x = filled(0)
    a, b = x[torch.combinations(torch.arange(60)).T]
    radii = (a - b).norm(dim=1) / 2
    points = torch.lerp(a[:, None], b[:, None], torch.linspace(0, 1, 5)[:, None])

    def loss():
        u = network(points).amin(dim=(1, 2))
        return (1 - u[radii <= 0.3]).relu().mean() + (1 + u[radii >= 0.7]).relu().mean()

    with pytest.warns(UserWarning, match="rejects"):
        assert len(train(network, x, 600, loss).rejected_rows) > 20


def test_the_loss_refuses_what_it_cannot_use():
    x = torch.tensor(circle(), dtype=torch.float32)
    with pytest.raises(InputError, match="keep < cut"):
        matching_loss(nn.Linear(2, 1), x, 0.7, 0.3)
    with pytest.raises(InputError, match="no edge"):
        matching_loss(nn.Linear(2, 1), x, 0.001, 7)
    with pytest.raises(ModelError, match="margin"):
        matching_loss(nn.Linear(2, 3), x, 0.3, 0.7)
