"""A model with a remedy applied: from embeddings and scores to new logits."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array, as_embeddings, namespace, on_gpu, to_host
from pmg_dask.diagnosis.probe import Space
from pmg_dask.diagnosis.remedies.calibration import softmax
from pmg_dask.diagnosis.remedies.terms import Batch, Head, Linear, Term, batches
from pmg_dask.diagnosis.remedies.tuning import Rule
from pmg_dask.errors import InputError
from pmg_dask.measures.scores import ScoreKind


@dataclass(frozen=True)
class Adjusted:
    terms: Sequence[Term]
    rule: Rule
    kind: ScoreKind
    space: Space | None = None  # if a term reads the embeddings

    @classmethod
    def by_offsets(cls, offsets: np.ndarray, kind: ScoreKind) -> Adjusted:
        return cls([Head()], Rule(np.ones(1), offsets + 0.0), kind)  # which turns −0 into 0

    @property
    def offsets(self) -> np.ndarray | None:
        """If it only adds these to the model's logits."""
        return self.rule.offsets if self._is_only(Head) else None

    @property
    def head(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The weight and bias, if it is a linear head on the embeddings."""
        if not self._is_only(Linear) or not self.space:
            return None
        term, scale = self.terms[0].arrays(), self.rule.weights[0]
        weight = scale * term["weight"] @ self.space.matrix.T
        return weight, scale * term["bias"] + self.rule.offsets - weight @ self.space.mean

    def _is_only(self, kind: type[Term]) -> bool:
        return [type(term) for term in self.terms] == [kind] and self.rule.costs is None

    def apply(self, embeddings: Any, scores: Any) -> Any:
        logits, x = self._as_logits(scores), None
        if self.space:
            x = as_embeddings(embeddings)
            if x.shape != (expected := (len(logits), len(self.space.mean))):
                raise InputError(f"the embeddings must have shape {expected}, not {x.shape}")
        result = np.empty_like(logits)
        for rows in batches(*logits.shape):
            read = partial(lambda rows: x[rows], rows)  # type: ignore[index]
            result[rows] = self._logits(Batch(read, self.space, logits[rows], self.kind))
        if hasattr(scores, "detach"):
            return sys.modules["torch"].from_numpy(result).to(scores.device)
        return namespace(scores).asarray(result) if on_gpu(scores) else result

    def _as_logits(self, scores: Any) -> np.ndarray:
        given, count = to_host(as_array(scores)).astype(np.float32), len(self.rule.offsets)
        if count == 2 and given.shape[1:] in ((), (1,)):
            given = self.kind.in_two_columns(given.ravel())
        if given.ndim != 2 or given.shape[1] != count:
            raise InputError(f"the scores must have shape (rows, {count}), not {given.shape}")
        if np.isnan(given).any():
            raise InputError("the scores hold NaN")
        return self.kind.as_logits(given)

    def _logits(self, batch: Batch) -> np.ndarray:
        tables = [table for term in self.terms for table in term.scores(batch)]
        weights, offsets, costs = self.rule
        logits = offsets + sum(weight * x for weight, x in zip(weights, tables, strict=True))
        if costs is not None:
            logits = -softmax(np.maximum(batch.masked(logits), -1e30)) @ costs
        return batch.masked(logits)

    def arrays(self) -> dict[str, np.ndarray]:
        parts: dict[str, Mapping[str, Any]] = {"rule": self.rule._asdict()}
        parts["space"] = self.space._asdict() if self.space else {}
        parts |= {f"term{i}": term.arrays() for i, term in enumerate(self.terms)}
        arrays = {f"{part}.{name}": x for part in parts for name, x in parts[part].items()}
        arrays["terms"] = np.array([type(term).__name__ for term in self.terms])
        arrays["kind"] = np.array(self.kind.value)
        return {name: x for name, x in arrays.items() if x is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Adjusted:
        terms = [
            kind(*(arrays[f"term{i}.{field.name}"] for field in fields(kind)))
            for i, kind in enumerate(Term.KINDS[name] for name in arrays["terms"])
        ]
        rule = Rule(arrays["rule.weights"], arrays["rule.offsets"], arrays.get("rule.costs"))
        space = None
        if "space.mean" in arrays:
            space = Space(arrays["space.mean"], arrays["space.matrix"])
        return cls(terms, rule, ScoreKind(str(arrays["kind"])), space)
