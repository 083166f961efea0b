"""Extraction beside each library's own features, for one small model of every family.

python -m benchmarks.families timm|torchvision|transformers [NAME ...]

The weights are random. A model passes if the stored embeddings are its library's, or if it is
refused with a list of layers. A timm model is also tried without its head, and from a checkpoint.
"""

import argparse
import re
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import timm
import torch
import torchvision
import transformers
from torch import nn

from pmg_dask import InputError
from pmg_dask.models import extract, load_model
from tests.models import zoo
from tests.models.helpers import stored


def verdict(network, inputs, expected):
    with tempfile.TemporaryDirectory() as store:
        try:
            (run,) = extract(network, [(inputs, zoo.LABELS)], store, progress=False)
        except InputError as error:
            return "refused" if "choose with --layers" in str(error) else f"WRONG: {error}"
        if not zoo.same(stored(store).embeddings, expected):
            return f"WRONG: {run.receipt}"
    return "equal, but unchecked" if "depend on more" in run.receipt else "equal"


def one_of_each_timm_family():
    def size(name):
        with torch.device("meta"):
            return sum(weight.numel() for weight in timm.create_model(name).parameters())

    def likely(names):
        """Building all of timm's models takes minutes, even without their weights."""
        small = re.compile("test_|atto|femto|pico|nano|micro|mini|tiny|small|xs|[a-z]0|_[ts]$|18")
        return list(filter(small.search, names))[:8] or names[:8]

    families = [timm.list_models(module=family) for family in timm.models.list_modules()]
    return [min(likely(names), key=size) for names in families if names]


def of_timm(name):
    options, pixels = ({"depth": 2} if name.startswith(DEEP) else {}), SMALLER_IMAGES.get(name)
    network, x, expected = zoo.of_timm(name, pixels=pixels, **options)
    yield "", verdict(network, x, expected)
    with tempfile.TemporaryDirectory() as folder:
        saved = {"state_dict": network.state_dict(), "args": {"model_kwargs": options}}
        torch.save(saved, file := Path(folder, "weights.pt"))
        loaded = load_model(name, file).network
    yield " from a checkpoint", "equal" if zoo.same(loaded(x), network(x)) else "WRONG"
    network, x, expected = zoo.of_timm(name, 0, pixels, **options)
    yield " without a head", verdict(network, x, expected)


def of_torchvision(name):
    network = zoo.shaken(torchvision.models.get_model(name, num_classes=zoo.CLASSES))
    size = 299 if name == "inception_v3" else 224
    x, seen = zoo.images(size), []
    zoo.calibrated(network, x)
    heads = [each for each in network.modules() if isinstance(each, nn.Linear)]
    hooks = [each.register_forward_pre_hook(lambda _, args: seen.append(args[0])) for each in heads]
    network(x)
    for hook in hooks:
        hook.remove()
    yield "", verdict(network, x, seen[-1] if seen else None)


def of_transformers(name):
    yield "", verdict(*zoo.of_transformers(name))


# The families that have no small model.
DEEP = ("beit", "deepseek", "eva", "gemma", "naflex", "qwen", "samvit")
SMALLER_IMAGES = {
    "deepseek_vit_412m": 252,
    "gemma4_vit_167m": 240,
    "qwen3_vit_88m": 256,
    "sam2_hiera_tiny": 256,
}
TORCHVISION = """
alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3 maxvit_t
mnasnet0_5 mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d
shufflenet_v2_x0_5 squeezenet1_1 swin_t swin_v2_t vgg11 vit_b_32
"""
LIBRARIES = {
    "timm": (of_timm, one_of_each_timm_family),
    "torchvision": (of_torchvision, TORCHVISION.split),
    "transformers": (of_transformers, zoo.TRANSFORMERS.keys),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("names", nargs="*")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch.set_grad_enabled(False)
    attempts, every = LIBRARIES[given.library]
    outcomes = defaultdict(list)
    for name in given.names or every():
        try:
            for form, outcome in attempts(name):
                outcomes[outcome + form].append(name)
                print(f"{name}{form}: {outcome}", file=sys.stderr)
        except Exception as error:
            outcomes[f"WRONG: {error!r:.300}"].append(name)
            print(f"{name}: WRONG: {error!r:.300}", file=sys.stderr)
    for outcome, names in sorted(outcomes.items()):
        print(f"{len(names)} {outcome}{': ' + ', '.join(names) if len(names) < 10 else ''}")
    sys.exit(any("WRONG" in outcome for outcome in outcomes))
