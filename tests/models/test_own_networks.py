# ruff: noqa: E402
"""What is stored for networks that no library describes, and under the caller's settings."""

import numpy as np
import pytest

import pmg_dask as pmg
from tests.models.helpers import extracted, need_torch, stored

torch = need_torch()

from torch import nn
from torch.nn import functional

from pmg_dask.models import Recorder, extract

X = torch.randn(300, 20, generator=torch.Generator().manual_seed(0))
LABELS = [0, 1, 2] * 100


class Network(nn.Module):
    """32 features, and then whatever `ending` does with them."""

    def __init__(self, ending=lambda self, h: self.fc(h), outputs=3):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.ending = nn.Sequential(nn.Linear(20, 32), nn.ReLU()), ending
        self.fc, self.other = nn.Linear(32, outputs), nn.Linear(32, 16)
        self.rows = nn.Parameter(torch.randn(outputs, 32))

    def forward(self, x):
        return self.ending(self, self.body(x))


def assert_features(found, network):
    np.testing.assert_allclose(found.embeddings, network.body(X).detach(), atol=1e-6)


ENDINGS = {
    "functional": lambda self, h: functional.linear(h, self.rows),
    "matmul": lambda self, h: h @ self.rows.T + 1,
    "einsum": lambda self, h: torch.einsum("cd,nd->nc", self.rows, h),
    "prototypes": lambda self, h: -(h[:, None] - self.rows[None]).square().sum(2),
    "adapter": lambda self, h: self.fc(h) + self.other(h) @ self.rows[:, :16].T,
    "adapter first": lambda self, h: self.other(h) @ self.rows[:, :16].T + self.fc(h),
    "temperature": lambda self, h: (self.fc(h) / 2).softmax(1),
    "features first": lambda self, h: (h, self.fc(h)),
    "second head": lambda self, h: (self.fc(h), self.other(h)),
    "mapping": lambda self, h: {"loss": h.sum(), "out": self.fc(h)},
}


@pytest.mark.parametrize("outputs", [3, 7])
@pytest.mark.parametrize("ending", ENDINGS)
def test_any_kind_of_head(ending, outputs, tmp_path):
    network = Network(ENDINGS[ending], outputs)
    found = extracted(network, X, tmp_path, LABELS)
    assert_features(found, network)
    assert found.predictions == ("head" if outputs == 3 else None)
    assert "the head reproduces the logits" in found.receipt


def test_an_activation_ends_features_unless_they_are_as_many_as_the_classes(tmp_path):
    encoder = Network(lambda self, h: h)
    assert_features(extracted(encoder, X, tmp_path, LABELS), encoder)
    classifier = Network(lambda self, h: self.fc(h).relu())
    assert_features(extracted(classifier, X, tmp_path, LABELS), classifier)
    with pytest.raises(pmg.InputError, match="seems to end in logits"):
        extracted(classifier, X[:3], tmp_path, LABELS[:3])  # too few to tell at first


@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_network_after_a_validation_pass(in_place, tmp_path):
    network = Network()
    compiled = network if in_place else torch.compile(network, backend="eager")
    if in_place:
        network.compile(backend="eager")
    with torch.no_grad():
        logits = compiled.eval()(X)
    (run,) = Recorder(compiled, [(X, LABELS)], tmp_path)(1)
    assert (run.shape, run.predictions) == ((300, 32), "head")
    assert_features(stored(tmp_path), network)
    assert stored(tmp_path).predictions.tolist() == list(map(str, logits.argmax(1).tolist()))


class Tokens(nn.Module):
    """A convolution whose positions become tokens, as a vision transformer's patches do."""

    def __init__(self):
        super().__init__()
        self.patches, self.tokens = nn.Conv1d(1, 6, 4, stride=4), nn.Identity()
        self.fc = nn.Linear(6, 3)

    def forward(self, x):
        return self.fc(self.tokens(self.patches(x[:, None]).transpose(1, 2)).mean(1))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_channels_are_followed_through_a_transposition(mode, tmp_path):
    network = Tokens()
    with mode():
        run = extracted(network, X, tmp_path, LABELS, layers="tokens")
        np.testing.assert_allclose(run.embeddings, network.patches(X[:, None]).mean(2), atol=1e-6)


def test_an_exported_network(tmp_path):
    network = Network().eval()
    exported = torch.export.export(network, (X,)).module()
    assert_features(extracted(exported, X, tmp_path, LABELS), network)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_traced_network_gives_its_logits_only_on_request(tmp_path):
    network = Network().eval()
    traced = torch.jit.trace(network, X)
    for hidden in traced, nn.Sequential(network.body, torch.jit.script(network.fc)):
        with pytest.raises(pmg.InputError, match=r"cannot be watched.*choose with --layers"):
            extracted(hidden, X, tmp_path / "store", LABELS)
    assert not (tmp_path / "store").exists()
    found = extracted(traced, X, tmp_path, LABELS, layers="output")
    np.testing.assert_allclose(found.embeddings, network(X).detach(), atol=1e-6)


def test_logits_that_the_heads_input_does_not_reproduce_are_refused(tmp_path):
    class Shortcut(Network):
        def forward(self, x):
            return self.fc(self.body(x)) + x[:, :3]

    with pytest.raises(pmg.InputError, match=r"do not follow from.*body\.0, body\.1, output"):
        extracted(Shortcut(), X, tmp_path, LABELS)
    found = extracted(network := Shortcut(), X, tmp_path, LABELS, layers="body")
    assert_features(found, network)
    assert found.predictions == "head"


@pytest.mark.parametrize("between", [nn.Identity(), nn.LogSoftmax(1)])
def test_recalibrated_logits_are_not_taken_for_features(between, tmp_path):
    network = Network()
    calibrated = nn.Sequential(network, between, nn.Linear(3, 3))
    with pytest.raises(pmg.InputError, match=r"recalibrate the logits.*0\.body\.1"):
        extracted(calibrated, X, tmp_path, LABELS)
    assert_features(extracted(calibrated, X, tmp_path, LABELS, layers="0.body"), network)


def test_a_network_that_is_random_in_eval_mode_is_refused(tmp_path):
    network = Network(lambda self, h: self.fc(functional.dropout(h)))
    with pytest.raises(pmg.InputError, match="a second pass gives other values"):
        extracted(network, X, tmp_path, LABELS)
    assert_features(extracted(network, X, tmp_path, LABELS, layers="body"), network)


def test_the_checks_leave_the_batch_alone(tmp_path):
    batch, network = X.clone(), nn.Linear(20, 3)
    np.testing.assert_array_equal(extracted(network, batch, tmp_path, LABELS).embeddings, X)
    assert torch.equal(batch, X)


def test_autocast_does_not_reach_the_embeddings(tmp_path):
    network = Network()
    with torch.autocast("cpu"):
        found = extracted(network, X, tmp_path, LABELS)
        assert torch.is_autocast_enabled("cpu")
        assert extracted(network, X.half(), tmp_path, LABELS).shape == (300, 32)
    assert_features(found, network)
    network.forward = torch.autocast("cpu")(network.forward)  # as Accelerate prepares a model
    assert_features(extracted(network, X, tmp_path, LABELS), network)
    assert network(X).dtype == torch.bfloat16


@pytest.mark.parametrize("way", ["default", "precision", "switches"])
def test_tf32_is_off_during_the_passes_and_as_it_was_afterwards(way, tmp_path):
    if not hasattr(torch.backends, "fp32_precision"):
        pytest.skip("this torch has only the older switches")
    switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul

    def now():
        return tuple(switch.fp32_precision for switch in switches)

    during, at_first = set(), now()
    network = Network(lambda self, h: during.add(now()) or self.fc(h))
    try:
        if way == "precision":
            torch.set_float32_matmul_precision("medium")
        elif way == "switches":
            torch.backends.cuda.matmul.fp32_precision = "tf32"
        before = now()
        extracted(network, X, tmp_path, LABELS)
        assert "tf32" in before
        assert during == {("ieee",) * 3}
        assert now() == before
        assert torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")
        for switch, precision in zip(switches, at_first, strict=True):
            switch.fp32_precision = precision


def test_convolutions_are_float32_on_any_device(tmp_path, device):
    network, x = nn.Conv2d(64, 64, 3), torch.randn(4, 64, 3, 3)
    expected = functional.conv2d(x.double(), network.weight.double(), network.bias.double())
    found = extracted(network.to(device), x, tmp_path, layers="output")
    np.testing.assert_allclose(found.embeddings, expected.detach().flatten(1), atol=1e-5)


def test_the_receipt(tmp_path, capsys):
    extract(Network(), [(X, LABELS)], tmp_path, layers=["body", "penultimate"])
    assert capsys.readouterr().err.splitlines()[:3] == [
        "Model: Network with 1,395 weights, run in float32. "
        "The first batch has inputs of 300 × 20.",
        "Layer: the output of body; no pooling; 32 features.",
        "Embedding: the input of fc; no pooling; 32 features; "
        "the head reproduces the logits from it.",
    ]
