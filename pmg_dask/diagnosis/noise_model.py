"""A model of label noise, in which a row's true class is hidden, fitted by EM.

    P(label k | row) = Σⱼ P(true class j | row) × T[j, k]

P(true class | row) is a softmax of a weighted sum of the witnesses, and T is the noise matrix.
Where classes only overlap, a label grows ever rarer the deeper a row lies in another class. Wrong
labels put a floor under that, and the floor is what T measures.

Tables are (candidates, rows), and a row's first candidate is its label.
"""

import math
from typing import NamedTuple

import numpy as np

_MOST_ROUNDS = 60
_SETTLED = 1e-5  # the gain in log-likelihood, for each row
_CURVATURE_ROWS = 8192  # enough to size a step
_FIRST_NOISE = 0.2
_BIAS = 0.3  # the deviation of a class's, before its rows are seen
_SLIPS = 0.005  # the share of labels that is taken to be drawn at random, without any proof

LEAST_PAIR = 2
"""The other rows that must show a confusion before it gets a rate of its own."""

DOUBT = 7
"""The log-likelihood that noise must add to be as likely as none."""


class Witness(NamedTuple):
    """Evidence for each candidate, with a normal prior on its weight."""

    values: np.ndarray
    weight: float
    deviation: float


class Noise(NamedTuple):
    true_classes: np.ndarray  # each candidate's probability of being the row's, given its label
    belief: float  # the probability that there is such noise
    otherwise: np.ndarray  # the true classes if there is not, but for a few slips
    is_recognised: np.ndarray  # for each class, whether the witnesses can tell it from the others
    concentration: float  # how much likelier the confusions found are than random labels would be


class _Fit(NamedTuple):
    evidence: float  # the logarithm of the model's, by Laplace's approximation
    parameters: np.ndarray
    unlabelled: np.ndarray  # the true classes, by the witnesses alone
    true_classes: np.ndarray
    concentration: float


def fit_noise(
    candidates: np.ndarray, witnesses: list[Witness], log_counts: np.ndarray, count: int
) -> Noise:
    """`log_counts` is added to the logits, for a candidate that stands for many classes."""
    classifier = _Classifier(candidates, witnesses, log_counts, count)
    clean = _fit(classifier, classifier.expected, None)
    # Wrong labels make the clean fit too unsure. EM hardly leaves a start that is very sure,
    # so the witnesses that are expected to be get a start of their own.
    starts = [2 * clean.parameters]
    starts += [classifier.expected] if any(each.deviation < 1 for each in witnesses) else []
    fits = [
        _fit(classifier, start, _NoiseMatrix(candidates, count, _FIRST_NOISE)) for start in starts
    ]
    noisy = max(fits, key=lambda fit: fit.evidence)
    belief = (1 + math.tanh((noisy.evidence - clean.evidence - DOUBT) / 2)) / 2
    is_recognised = _recognised(candidates, noisy.unlabelled, count)
    slips = clean.unlabelled * _NoiseMatrix(candidates, count, _SLIPS).rates
    otherwise = slips / slips.sum(axis=0)
    return Noise(noisy.true_classes, belief, otherwise, is_recognised, noisy.concentration)


def _recognised(candidates: np.ndarray, unlabelled: np.ndarray, count: int) -> np.ndarray:
    """Whether the rows that look like a class have its label twice as often as any other."""
    guesses = np.take_along_axis(candidates, unlabelled.argmax(axis=0)[None], 0)[0]
    pairs, rows = np.unique(guesses * count + candidates[0], return_counts=True)
    guessed, labelled = np.divmod(pairs, count)
    most_of_another = np.ones(count + 1)
    np.maximum.at(most_of_another, guessed, rows * (guessed != labelled))
    return np.bincount(guessed, rows * (guessed == labelled), count + 1) > 2 * most_of_another


def _fit(classifier: _Classifier, parameters: np.ndarray, matrix: _NoiseMatrix | None) -> _Fit:
    """Without a `matrix`, every label is taken as right."""

    def score(parameters: np.ndarray, unlabelled: np.ndarray) -> tuple[float, np.ndarray]:
        joint = unlabelled * (matrix.rates if matrix else np.eye(len(unlabelled), 1, dtype="f4"))
        joint[0] += 1e-30
        likelihoods = joint.sum(axis=0)
        total = np.log(likelihoods).sum(dtype=float) + classifier.log_prior(parameters)
        return total, joint / likelihoods

    unlabelled = classifier.probabilities(parameters)
    best, true_classes = score(parameters, unlabelled)
    for _ in range(_MOST_ROUNDS):
        before = best
        if matrix:
            matrix.improve(true_classes)
            best, true_classes = score(parameters, unlabelled)
        step = classifier.newton_step(parameters, unlabelled, true_classes)
        for length in 1, 1 / 3, 1 / 10, 1 / 100:
            moved = classifier.allowed(parameters + length * step)
            tried = score(moved, probabilities := classifier.probabilities(moved))
            if tried[0] > best:
                parameters, unlabelled, (best, true_classes) = moved, probabilities, tried
                break
        if abs(best - before) < _SETTLED * unlabelled.shape[1]:
            break
    best -= classifier.freedom_of_biases(unlabelled, true_classes)
    concentration = matrix.concentration(true_classes) if matrix else 1
    return _Fit(best, parameters, unlabelled, true_classes, concentration)


class _Classifier:
    """P(true class | row). Its parameters are a weight for each witness, and each class's bias."""

    def __init__(
        self, candidates: np.ndarray, witnesses: list[Witness], log_counts: np.ndarray, count: int
    ) -> None:
        self._candidates, self._log_counts = candidates, log_counts
        self._values = np.array([each.values for each in witnesses], np.float32)
        self._weights, self._biases = slice(len(witnesses)), slice(len(witnesses), None)
        self.expected = np.append([each.weight for each in witnesses], np.zeros(count + 1))
        self._precisions = np.append([x.deviation for x in witnesses], [_BIAS] * (count + 1)) ** -2

    def allowed(self, parameters: np.ndarray) -> np.ndarray:
        """No witness counts against what it says, and the unlikely classes have the mean bias.

        A label is always a candidate, so a bias against all those that are not would give it away.
        """
        biases = parameters[self._biases][:-1]
        return np.concatenate([parameters[self._weights].clip(0), biases - biases.mean(), [0]])

    def probabilities(self, parameters: np.ndarray) -> np.ndarray:
        parameters = parameters.astype(np.float32)
        logits = np.tensordot(parameters[self._weights], self._values, 1) + self._log_counts
        logits += parameters[self._biases][self._candidates]
        odds = np.exp(logits - logits.max(axis=0))
        return odds / odds.sum(axis=0)

    def log_prior(self, parameters: np.ndarray) -> float:
        return -float(self._precisions @ (parameters - self.expected) ** 2) / 2

    def freedom_of_biases(self, unlabelled: np.ndarray, true_classes: np.ndarray) -> float:
        """The log-likelihood that they would gain by chance, which grows with the classes."""
        information = unlabelled * (1 - unlabelled) - true_classes * (1 - true_classes)
        by_class = np.bincount(self._candidates.ravel(), information.ravel())
        return float(np.log1p(by_class.clip(0) * _BIAS**2).sum()) / 2

    def newton_step(
        self, parameters: np.ndarray, given: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        """From the probabilities that it gave, towards those wanted. Biases take half steps."""
        errors, pull = wanted - given, self._precisions * (self.expected - parameters)
        slope = np.tensordot(self._values, errors, 2) + pull[self._weights]
        every = math.ceil(given.shape[1] / _CURVATURE_ROWS)
        values, some = self._values[:, :, ::every], given[:, ::every]
        centred = values - (values * some).sum(axis=1, keepdims=True)
        weighted, centred = (x.reshape(len(values), -1) for x in (every * centred * some, centred))
        is_free = (parameters[self._weights] > 0) | (slope > 0)
        curvature = weighted @ centred.T * np.outer(is_free, is_free)
        curvature = curvature + np.diag(self._precisions[self._weights])
        slopes, curvatures = (
            np.bincount(self._candidates.ravel(), each.ravel(), len(pull[self._biases]))
            for each in (errors, given * (1 - given))
        )
        of_biases = (slopes + pull[self._biases]) / (2 * curvatures + _BIAS**-2)
        of_biases[-1] = 0
        step = np.append(np.linalg.solve(curvature, slope * is_free), of_biases)
        return step / max(1, np.abs(step).max() / 2)


class _NoiseMatrix:
    """T, as a mixture of a rate for each pair of classes and of labels drawn at random.

    With thousands of classes, a row's own count would be most of its pair's. So it is left out.

    Attributes
    ----------
    rates
        T[candidate, label], for each row.
    """

    def __init__(self, candidates: np.ndarray, count: int, noise: float) -> None:
        """At first, this share of the labels is drawn at random."""
        self._others, self._labels, self._count = candidates[1:], candidates[0], count + 1
        pairs, at = np.unique(self._others * self._count + self._labels, return_inverse=True)
        self._pair_of, self._source = at.reshape(self._others.shape), pairs // self._count
        prior = np.bincount(self._labels, minlength=self._count) / len(self._labels)
        self._drawn = (prior[self._labels] / (1 - prior[self._others] + 1e-9)).astype("f4")
        self._at_random = noise * self._drawn
        self._mixture, self._by_pair = 0.5, self._at_random
        self.rates = np.vstack([np.full(len(self._labels), 1 - noise, "f4"), self._by_pair])

    def improve(self, true_classes: np.ndarray) -> None:
        right, wrong = true_classes[0], true_classes[1:]
        total = wrong.sum(dtype=float)
        explained = (wrong * self._by_pair / (self.rates[1:] + 1e-30)).sum(dtype=float)
        mixture = self._mixture = float(self._mixture * explained / (total + 1e-9))
        counts = np.bincount(self._pair_of.ravel(), wrong.ravel())
        sizes = np.bincount(self._labels, right, self._count) + 1
        sizes += np.bincount(self._source, counts, self._count)
        lost = np.bincount(self._source, counts * (counts >= LEAST_PAIR), self._count)
        others = counts.astype("f4")[self._pair_of] - wrong
        self._by_pair = others * (others >= LEAST_PAIR) / sizes.astype("f4")[self._others]
        noise = float(total / len(right))
        self._at_random = noise * self._drawn
        np.copyto(self._by_pair, self._at_random, where=self._others == self._count - 1)  # no class
        self.rates[0] = 1 - mixture * (lost / sizes)[self._labels] - (1 - mixture) * noise
        self.rates[1:] = mixture * self._by_pair + (1 - mixture) * self._at_random

    def concentration(self, true_classes: np.ndarray) -> float:
        wrong = true_classes[1:]
        ratios = self.rates[1:] / (self._at_random + 1e-30)
        return float((wrong * ratios).sum() / (wrong.sum() + 1e-30))
