"""Label noise: how likely each row's label is to be wrong, and what share of each class's are."""

import numpy as np

from pmg_dask.diagnosis.evidence import Evidence, cost_of_evidence, evidence_of
from pmg_dask.diagnosis.flagged_rows import ROWS, Flagged, listed
from pmg_dask.diagnosis.gaps import Gaps, gaps_of
from pmg_dask.diagnosis.noise_model import Witness, fit_noise
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.purity import why_no_purity
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Table, WholeRun

LISTED_ABOVE = 1 / 3
"""The probability that gives the best F1 is half that F1, and on real noise F1 is about 2/3."""

HIDDEN = 4
"""At most what the odds of a wrong label are multiplied by, for those that the model cannot see.

It measures the noise among clear rows. Random slips are as common everywhere, but people confuse
similar classes, and do so more often on unclear rows.
"""

NOISE_MATRIX = Table("label_noise", {"belongs_to": "string", "share": "float64"})
"""The estimated share of a class's rows that truly belong to another, the largest first."""

_MOST_SOURCES = 5


def _true_classes(run: RunView) -> np.ndarray:
    """For each candidate and row of the evidence, the probability that it is the true class."""
    evidence, count = run.shared(evidence_of), len(run.sizes)
    gaps = gaps_of(evidence, count)
    witnesses = _witnesses(run, evidence, gaps)
    noise = fit_noise(evidence.candidates, witnesses, evidence.log_counts, count)
    probabilities = noise.true_classes.astype(float)
    hidden = min(max(noise.concentration, 1) ** 3, HIDDEN)
    at_random = (HIDDEN - hidden) / (HIDDEN - 1)  # 1 for slips, and 0 for confusions
    # A class that the witnesses cannot recognise looks as if it were made of others' rows.
    is_recognised = noise.is_recognised[evidence.candidates]
    is_clear = is_recognised[1:] & is_recognised[0] | (gaps.log_odds[0] < 0) & gaps.is_mixed[0]
    probabilities[1:] *= hidden
    probabilities /= probabilities.sum(axis=0)
    beliefs = noise.belief * np.where(is_clear, 1, at_random)
    wrong = beliefs * probabilities[1:] + (1 - beliefs) * noise.otherwise[1:]
    wrong /= np.maximum(wrong.sum(axis=0), 1)
    return np.vstack([1 - wrong.sum(axis=0), wrong])


def _witnesses(run: RunView, evidence: Evidence, gaps: Gaps) -> list[Witness]:
    """The probe and the neighbours each speak alone, and together, when either is enough."""
    either = (2 * np.exp(evidence.log_probabilities) + evidence.votes) / 3
    witnesses = [
        Witness(evidence.log_probabilities, weight=0.5, deviation=2),
        Witness(evidence.votes, weight=1, deviation=3),
        Witness(np.log(either + 1e-30), weight=0.5, deviation=2),
    ]
    # Real clusters have long tails, which discredit most gaps. Those with mixed labels stand alone.
    for pairs, deviation in (gaps.is_mixed, 0.18), (~gaps.is_mixed, 0.15):
        if (log_odds := gaps.log_odds * pairs).any():
            witnesses.append(Witness(log_odds, weight=1, deviation=deviation))
    if (
        run.is_held_out and run.predictions is not None
    ):  # only then has the model not seen the label
        predicted = evidence.candidates == run.predictions[evidence.rows]
        witnesses.append(Witness(predicted, weight=1, deviation=3))
    return witnesses


def _label_errors(run: RunView, settings: Settings) -> list[Outcome]:
    """A row's near-duplicates are named with it."""
    if why_no_purity(run, settings.purity_k):
        return [Outcome()] * len(run.classes)
    evidence, probabilities = run.shared(evidence_of), run.shared(_true_classes)
    wrong, others = 1 - probabilities[0], evidence.candidates[1:]
    named = np.where(others < len(run.sizes), probabilities[1:], -1)
    likeliest = others[named.argmax(axis=0), np.arange(len(wrong))]
    stands_for = np.full(len(run.labels), -1)
    stands_for[run.originals[evidence.rows]] = np.arange(len(wrong))
    judged = stands_for[run.originals]
    rows = np.flatnonzero((judged >= 0) & (wrong[judged] > LISTED_ABOVE))
    rows = rows[np.argsort(-wrong[judged[rows]], kind="stable")]
    flagged = Flagged(
        "wrong label", rows, other_classes=likeliest[judged[rows]], chances=wrong[judged[rows]]
    )
    return listed(run, [flagged], ["wrong label"])


def _label_noise(run: RunView, settings: Settings) -> list[Outcome]:
    if why_no_purity(run, settings.purity_k):
        return [Outcome()] * len(run.classes)
    evidence, probabilities = run.shared(evidence_of), run.shared(_true_classes)
    count, outcomes = len(run.sizes), []
    for c in run.classes:
        if not (n := len(evidence.rows[evidence.part(c)])):
            outcomes.append(Outcome())
            continue
        own = np.s_[1:, evidence.part(c)]
        rows = np.bincount(evidence.candidates[own].ravel(), probabilities[own].ravel(), count)
        most = np.argsort(-rows[:count], kind="stable")[:_MOST_SOURCES]
        sources = [(run.names[i], float(rows[i] / n)) for i in most if rows[i] >= 0.5]
        outcomes.append(
            Outcome({"label_noise": float(rows.sum() / n)}, data={NOISE_MATRIX.name: sources})
        )
    return outcomes


LABEL_ERRORS = WholeRun(
    name="label_errors",
    version=2,
    reads=Reads.KNN,
    function=_label_errors,
    figures={"wrong_labels_found": "Rows whose labels are likely to be wrong"},
    table=ROWS,
    run_cost=cost_of_evidence,
)

LABEL_NOISE = WholeRun(
    name="noise_matrix",
    version=1,
    reads=Reads.KNN,
    function=_label_noise,
    figures={"label_noise": "The estimated share of the class's labels that are wrong"},
    table=NOISE_MATRIX,
)
