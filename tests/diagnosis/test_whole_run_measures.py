"""The measures between classes, and the further ones within a class, against other code."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.decomposition import PCA
from sklearn.metrics import confusion_matrix, log_loss
from sklearn.neighbors import NearestCentroid

import pmg_dask as pmg
from pmg_dask.store.embeddings import Store
from tests.diagnosis.helpers import brute_force, classifier
from tests.helpers import assert_same, command, gaussian


@pytest.mark.parametrize("as_given", [lambda z: z, lambda z: special.softmax(z, axis=1)])
def test_margin_loss_and_confusions(as_given):
    x, labels, logits = classifier(30, classes=25)  # more columns than a store keeps
    found = pmg.analyze(x, labels, as_given(logits)).squeeze()
    counts = confusion_matrix(labels, logits.argmax(axis=1))
    for c in range(25):
        own = logits[labels == c].astype(float)
        margin = (own[:, c] - np.delete(own, c, axis=1).max(axis=1)).mean()
        loss = log_loss([c] * 30, special.softmax(own, axis=1), labels=range(25))
        assert found.margin[c] == pytest.approx(margin, rel=1e-4)
        assert found.loss[c] == pytest.approx(loss, rel=1e-3, abs=1e-6)
        confused = {str(i): n for i, n in enumerate(counts[c]) if n and i != c}
        own = pmg.table(found, "confusions").query("label == @c")
        assert dict(zip(own.predicted, own["count"], strict=True)) == confused


def test_without_logits_there_is_no_margin_unless_it_is_asked_for():
    x, labels, logits = classifier(30)
    assert "margin" not in pmg.analyze(x, labels, logits.argmax(axis=1))
    asked = pmg.analyze(x, labels, measures="loss")
    assert set(asked.reason.values.flat) == {"loss: the run has no logits"}
    with pytest.raises(pmg.InputError, match="use analyze"):
        pmg.measure(x, "purity")


def test_a_saved_head_gives_the_logits_only_if_it_gives_the_predictions(tmp_path, client):
    x, labels, _ = classifier(30, classes=6)
    weight, bias = np.eye(6, 18, dtype="f4"), np.arange(6, dtype="f4") / 9
    logits = x @ weight.T + bias
    arrays = {"embeddings": x, "labels": labels, "predictions": logits.argmax(axis=1)}
    np.savez(tmp_path / "own.npz", **arrays, head_weight=weight, head_bias=bias)
    np.savez(tmp_path / "other.npz", **arrays, head_weight=weight[::-1], head_bias=bias)
    receipts = command("import", *tmp_path.glob("*.npz"), "--store", tmp_path / "s").err
    assert receipts.count("logits: computed from 'head_weight', 'head_bias'") == 1
    assert receipts.count("not used: 'head_weight', 'head_bias'") == 1
    found = pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="loss", progress=False)
    assert_same(found.loss.sel(model=["own"]), pmg.analyze(x, labels, logits, model="own").loss)
    assert found.loss.sel(model="other").isnull().all()


def test_damaged_logits_are_noticed_and_mended_by_importing_again(tmp_path, client):
    run = classifier(30, classes=6)
    pmg.add_run(tmp_path / "s", *run)
    next((tmp_path / "s").rglob("own_logit/c/0")).unlink()
    found = pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="loss", progress=False)
    assert "is damaged" in found.reason.values.flat[0]
    assert pmg.add_run(tmp_path / "s", *run)
    store = Store(tmp_path / "s")
    assert store.extras(store.runs()[0])["own_logit"].all()


@pytest.mark.parametrize("rows", [2000, 40])  # more rows than features, and fewer
def test_the_few_shot_snr_predicts_the_error_of_few_shot_learning(rows):
    rng, shots = np.random.default_rng(0), 16
    first = np.arange(120) % 2  # the paper leaves out any overlap of the two classes' noise
    a, b = first * gaussian(rows, 120, 1), 1.1 * (1 - first) * gaussian(rows, 120, 2) + 0.25
    labels = np.repeat([0, 1], rows)
    found = pmg.analyze(np.vstack([a, b]), labels, measures="few_shot_snr", shots=shots)
    for own, other, snr in zip((a, b), (b, a), found.few_shot_snr.values.ravel(), strict=True):
        x, near, far = (
            cloud[rng.integers(0, rows, (6000, count))].mean(axis=1)
            for cloud, count in ((own, 1), (own, shots), (other, shots))
        )
        lead = ((x - far) ** 2).sum(axis=1) - ((x - near) ** 2).sum(axis=1)
        assert snr == pytest.approx(lead.mean() / lead.std(), rel=0.06)  # and terms in 1 / shots²


def test_neural_collapse():
    x, labels, _ = classifier(40, classes=6)
    names = ["nc1", "nc2_norm", "nc2_angle", "nearest_mean_error"]
    found = pmg.analyze(x, labels, measures=names).squeeze()
    means = NearestCentroid().fit(x := x.astype(float), labels).centroids_
    between, within = np.cov(means.T, bias=True), np.cov((x - means[labels]).T, bias=True)
    assert found.nc1.mean() == pytest.approx(np.trace(within @ np.linalg.pinv(between, 1e-10)) / 6)
    lengths = np.linalg.norm(centred := means - means.mean(axis=0), axis=1)
    assert found.nc2_norm.std() == pytest.approx(stats.variation(lengths))
    cosines = (centred @ centred.T / np.outer(lengths, lengths))[~np.eye(6, dtype=bool)]
    assert found.nc2_angle.mean() == pytest.approx(np.abs(cosines + 1 / 5).mean())
    wrong = NearestCentroid().fit(x, labels).predict(x) != labels
    np.testing.assert_allclose(found.nearest_mean_error, np.bincount(labels, wrong) / 40)

    simplex = pmg.analyze(np.eye(6)[labels], labels, measures=names)
    assert float(abs(simplex[names].to_dataarray()).max()) < 1e-9


@pytest.mark.parametrize("shape", [(3000, 30), (30, 200)])
def test_the_spectrum(shape):
    x = gaussian(*shape)
    shares = PCA().fit(x).explained_variance_ratio_
    found = pmg.measure(x, "effective_rank,pca_dimension,top_variance_share,spectrum_decay")
    assert found["effective_rank"] == pytest.approx(np.exp(stats.entropy(shares)))
    assert found["pca_dimension"] == PCA(0.9).fit(x).n_components_
    assert found["top_variance_share"] == pytest.approx(shares[0])
    if shape[0] > shape[1]:
        assert found["spectrum_decay"] == pytest.approx(0.6, abs=0.03)


def test_twonn_and_gride(xp):
    import skdim

    x = np.random.default_rng(0).random((1500, 4))
    found = pmg.measure(xp.asarray(x), "twonn,gride")
    assert found["twonn"] == pytest.approx(skdim.id.TwoNN().fit(x).dimension_, rel=1e-4)
    distances = brute_force(x, 20)[1]
    ratios = distances[:, 19] / distances[:, 9]

    def misfit(d):  # the share of the outer ball that the inner one fills is Beta(10, 10)
        return -(stats.beta.logpdf(ratios**-d, 10, 10) + np.log(d * ratios ** (-d - 1))).sum()

    assert found["gride"] == pytest.approx(optimize.minimize_scalar(misfit, (2, 5)).x, rel=1e-4)
    assert 3.4 < found["gride"] < 4.2
    assert np.isnan(list(pmg.measure(np.eye(40), "twonn,gride").values())).all()
