"""Trying a candidate, so that every row is decided by a fit that did not see its label."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from pmg_dask._base.arrays import device_namespace
from pmg_dask.diagnosis.probe import Space, folds_of
from pmg_dask.diagnosis.remedies.adjusted import Adjusted
from pmg_dask.diagnosis.remedies.calibration import Shortlist
from pmg_dask.diagnosis.remedies.candidates.base import Candidate
from pmg_dask.diagnosis.remedies.data import Data, Rows
from pmg_dask.diagnosis.remedies.forecast import Forecaster
from pmg_dask.diagnosis.remedies.judging import Decisions, Judge
from pmg_dask.diagnosis.remedies.objectives import Objective
from pmg_dask.diagnosis.remedies.remedy import NO_CHANGE
from pmg_dask.diagnosis.remedies.terms import Batch, Head, Term, batches
from pmg_dask.diagnosis.remedies.tuning import Rule, Tuner

_FOLDS = 2
"""The worst classes are found within a fold, which must be large for that."""


class Trial(NamedTuple):
    name: str
    adjusted: Adjusted  # fitted to all the rows
    decisions: Callable[[float], Decisions]  # with the offsets times this strength
    seconds: float = 0  # for a row


class OnTrainingRows:
    """Trials of the candidates that need no held-out rows, by the forecast."""

    def __init__(self, data: Data, objective: Objective) -> None:
        self._data, self._forecaster = data, Forecaster(data.training, objective)
        self.judge = self._forecaster.judge
        self.no_change = self._of_offsets(NO_CHANGE, np.zeros((3, len(data.outputs))))

    def trial(self, candidate: Candidate) -> Trial:
        assert candidate.direction
        return self._of_offsets(
            candidate.name, self._forecaster.along(candidate.direction(self._data))
        )

    def _of_offsets(self, name: str, offsets: np.ndarray) -> Trial:
        adjusted = Adjusted.by_offsets(offsets[0], self._data.kind)
        return Trial(name, adjusted, lambda s: self._forecaster.decisions(s * offsets))


class OnHeldOutRows:
    """Trials by cross-validation, whose folds keep each group whole."""

    def __init__(self, data: Data, rows: Rows, objective: Objective, gpu: bool) -> None:
        self._data, self._rows, self._objective, self._gpu = data, rows, objective, gpu
        classes = len(data.outputs)
        # A random order, which follows from the rows' content alone.
        ranks = np.argsort(np.argsort(rows.scores.margin, kind="stable"))
        turns = np.random.default_rng(0).permutation(len(ranks))[ranks]
        self.folds = folds_of(turns, rows.labels, rows.groups, _FOLDS)
        self.judge = Judge(
            rows.labels, rows.weights, rows.groups, classes, objective.costs, self.folds
        )
        self.no_change = self.of_offsets(NO_CHANGE, np.zeros(classes))

    def of_offsets(self, name: str, offsets: np.ndarray) -> Trial:
        """Such as were fitted to none of these rows."""

        def decisions(strength: float) -> Decisions:
            return Decisions.sure(Rule(np.ones(1), strength * offsets).decide(self._of_head[0]))

        return Trial(name, Adjusted.by_offsets(offsets, self._data.kind), decisions)

    def trial(self, candidate: Candidate) -> Trial:
        data, terms = self._data, candidate.terms(self._data)
        space = data.features.space if any(term.reads_embeddings for term in terms) else None
        direction = candidate.direction(data)[0] if candidate.direction else None
        shortlist, seconds = (
            self._of_head if candidate.is_offsets else self._shortlist(terms, space)
        )
        were_right = self._were_right

        def fit(keep: np.ndarray) -> Rule:
            rows = shortlist.of_rows(keep), self.judge.of_rows(keep), were_right[keep]
            of_training = data.training.sizes, data.findings.risks[0]
            return Tuner(*rows, *of_training, self._objective).rule(direction)

        rules = {fold: fit(self.folds != fold) for fold in np.unique(self.folds)}

        def decisions(strength: float) -> Decisions:
            predicted = np.empty(len(self.folds), int)
            for fold, rule in rules.items():
                rule, own = rule._replace(offsets=strength * rule.offsets), self.folds == fold
                predicted[own] = rule.decide(shortlist.of_rows(own))
            return Decisions.sure(predicted)

        adjusted = Adjusted(terms, fit(self.folds >= 0), data.kind, space)
        if adjusted.offsets is not None:  # the model's logits keep their scale
            adjusted = Adjusted.by_offsets(adjusted.offsets / adjusted.rule.weights[0], data.kind)
        return Trial(candidate.name, adjusted, decisions, seconds)

    @cached_property
    def _of_head(self) -> tuple[Shortlist, float]:
        return self._shortlist([Head()], None)

    @cached_property
    def _were_right(self) -> np.ndarray:
        return self.no_change.decisions(0).hits(self.judge.labels)

    def _batches(self, space: Space | None) -> Iterator[Batch]:
        rows, xp = self._rows, device_namespace(self._gpu)
        for part in batches(len(rows.labels), len(self._data.outputs)):
            read = partial(lambda part: xp.asarray(rows.embeddings[part]), part)
            yield Batch(read, space, rows.logits(part), self._data.kind, part)

    def _shortlist(self, terms: Sequence[Term], space: Space | None) -> tuple[Shortlist, float]:
        parts, seconds = [], 0.0
        for batch in self._batches(space):
            start = time.perf_counter()
            tables = [table for term in terms for table in term.scores(batch)]
            seconds += time.perf_counter() - start
            parts.append(Shortlist.of(tables, batch.masked(np.zeros_like(batch.given_logits))))
        return Shortlist.joined(parts), seconds / len(self.folds)
