"""Real training and test splits, and further studies that are made from real embeddings."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from benchmarks.common import DATA

PAIRS = ("resnet", "overfit", "clinc150")
UNRANKED = ("mammography", "usps")
"""One has two classes, and the other's differ by no more than noise, so their r says nothing."""


class Split(NamedTuple):
    x: np.ndarray
    labels: np.ndarray
    logits: np.ndarray  # or the probabilities of a model that is no network

    def take(self, rows):
        return Split(*(each[rows] for each in self))

    def probabilities(self):
        are_given = self.logits.min() >= 0
        return self.logits if are_given else softmax(self.logits, axis=1)

    def recalls(self):
        right = self.logits.argmax(axis=1) == self.labels
        return np.bincount(self.labels, right) / np.bincount(self.labels)


def load(name):
    with np.load(DATA / name) as arrays:
        x = arrays["embeddings"].astype("f4")
        if "probs" in arrays:
            return Split(x, arrays["labels"].astype(int), arrays["probs"])
        logits = x @ arrays["head_weight"].astype("f4").T + arrays["head_bias"]
        return Split(x, arrays["labels"].astype(int), logits.astype("f4"))


def pairs():
    if not (DATA / "pairs").is_dir():
        raise SystemExit("this part needs the real embeddings: set PMG_DATA to their folder")
    return {
        name: tuple(load(f"pairs/{name}_0_{split}.npz") for split in ("train", "test"))
        for name in PAIRS
    }


def classifiers():
    """Thirteen real ones, of images, text, speech and tables."""
    return {
        folder.name: tuple(load(folder / f"{split}.npz") for split in ("train", "test"))
        for folder in sorted(DATA.glob("studies/*/"))
    }


def turns(labels, rng):
    """Each row's place in a random order of its class."""
    order = np.lexsort((rng.random(len(labels)), labels))
    places = np.empty(len(labels), int)
    places[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return places


def with_new_head(train, test, strength):
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore"):
        head = LogisticRegression(alpha=1 / strength, max_iter=100).fit(train.x, train.labels)
    return tuple(s._replace(logits=head.decision_function(s.x).astype("f4")) for s in (train, test))


def everything():
    """The pairs, and five studies with other rows and newly fitted heads."""
    studies, rng = pairs(), np.random.default_rng(2027)
    for model, strength in ("resnet18", 0.1), ("vit", 0.02):  # frozen, with a linear probe
        rows = load(f"cifar100/{model}_1_test.npz")
        first = turns(rows.labels, rng) < 50
        studies[f"{model} probe"] = with_new_head(rows.take(first), rows.take(~first), strength)
    train, test = studies["clinc150"]
    few = train.take(turns(train.labels, rng) < 30)
    studies["clinc150, 30 shots"] = with_new_head(few, test, 3)
    for name, most, strength in ("overfit", 500, 0.05), ("clinc150", 100, 10):
        train, test = studies[name]
        sizes = rng.permutation(np.geomspace(5, most, train.labels.max() + 1))
        tail = train.take(turns(train.labels, rng) < sizes[train.labels])
        studies[f"{name}, long tail"] = with_new_head(tail, test, strength)
    return studies
