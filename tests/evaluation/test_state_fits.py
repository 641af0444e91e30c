"""The readout of hidden states and the rule for abstaining, on drawn numbers."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit, softmax
from scipy.stats import binomtest
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score

from scorer.predict.fitted import fitted_scores
from scorer.protocol.api import StatesReply
from scorer.training.abstention import fit_abstention
from scorer.training.cross_validation import folds
from scorer.training.lda import LdaFits, Recipe
from scorer.training.tags import _Ridge, fit_states, thresholds_for

LAYERS = StatesReply([1], [2], [])
MEANS = np.array([[-1.0, 0, 0, 0], [0, 0, 0, 0], [1, 0, 1, 0]])  # The middle one lies between.


def fits(states, gold, labels):
    return LdaFits(states.astype(np.float32), LAYERS, gold, np.arange(len(gold)), labels)


@pytest.mark.parametrize("with_logs", [False, True])
def test_a_fit_recovers_the_true_probabilities(with_logs):
    rng, shares = np.random.default_rng(0), [0.6, 0.3, 0.1]
    gold = rng.choice(3, 8000, p=shares)
    states = MEANS[gold] + rng.normal(size=(8000, 4))
    evidence = (np.eye(3)[gold] + rng.normal(size=(8000, 3))) * with_logs
    true = states @ MEANS.T - (MEANS**2).sum(axis=1) / 2 + np.log(shares) + evidence
    stored, logs = states * [1, 30, 0.1, 5] + 100, evidence * 3 + [0, -9, 4]
    fit = fits(stored, gold, 3).fit("model", logs if with_logs else None)
    served = [softmax(fitted_scores(fit, logs[row], [], stored[row])) for row in range(100)]
    assert np.abs(served - softmax(true[:100], axis=1)).mean() < 0.02


def test_held_out_figures_do_not_reward_memorising_or_copies():
    rng = np.random.default_rng(0)
    inputs = np.tile(np.arange(60), 3)
    states, gold = rng.normal(size=(60, 400)).astype(np.float32)[inputs], inputs % 2
    held_out = LdaFits(states, LAYERS, gold, inputs, 2).cross_validate()
    assert (held_out.argmax(axis=1) == gold).mean() < 0.7


def test_rare_and_absent_labels_leave_the_others_alone():
    rng = np.random.default_rng(0)
    gold = np.array([0, 1] * 30 + [2])
    states = np.eye(4, 40)[gold] * 8 + rng.normal(size=(61, 40))
    held_out = fits(states, gold, 4).cross_validate()
    assert np.isfinite(held_out).all() and (held_out.argmax(axis=1) == gold)[:60].mean() > 0.9


def test_folds_spread_each_label():
    gold = np.repeat(np.arange(7), 10)
    assert all(list(gold[test]) == list(range(7)) for test in folds(gold, np.arange(70), 10))


def test_the_rule_reaches_its_target_on_new_rows():
    rng, reached = np.random.default_rng(0), []
    for _ in range(200):
        confidence = rng.beta(4, 0.4, 400)
        rule = fit_abstention(confidence, rng.random(400) < confidence, None, 0.95).rule
        fresh = rng.beta(4, 0.4, 4000)
        reached.append(fresh[fresh >= rule.below].mean() >= 0.95)
        assert (fresh >= rule.below).mean() > 0.2
    assert np.mean(reached) > 0.8


def test_few_rows_cannot_show_a_high_target():
    found = fit_abstention(np.linspace(0.6, 1, 20), np.ones(20, bool), None, 0.95)
    assert found.lower_bound == approx(
        binomtest(20, 20, alternative="greater").proportion_ci(0.9).low
    )
    assert found.note().startswith("Warning") and "takes 45 answered" in found.note()


def test_rows_that_are_equally_sure_are_answered_together():
    correct = np.arange(200) < 100
    assert fit_abstention(np.ones(200), correct, None, 0.9).accuracy_when_answered == 0.5


def test_unlabelled_rows_help_and_held_out_rows_do_not_teach_through_them():
    rng = np.random.default_rng(0)
    means, gold = rng.normal(size=(4, 200)) * 0.22, np.arange(1224) % 4
    states = (means[gold] + rng.normal(size=(1224, 200))).astype(np.float32)

    def accuracies(labels, recipe):
        found = LdaFits(states[:24], LAYERS, labels, np.arange(24), 4, recipe)
        fit = found.fit("model", None)
        chosen = [np.argmax(fitted_scores(fit, [0] * 4, [], row)) for row in states[-400:]]
        return (chosen == gold[-400:]).mean(), (found.held_out.argmax(axis=1) == labels).mean()

    taught = Recipe(normalized=True, unlabelled=states[24:-400])
    assert accuracies(gold[:24], taught)[0] > accuracies(gold[:24], Recipe(True))[0] + 0.08
    assert accuracies(rng.permutation(gold[:24]), taught)[1] < 0.5


def test_tags_are_calibrated_and_a_rare_one_is_found():
    rng, shares = np.random.default_rng(0), np.array([0.4, 0.2, 0.1, 0.02, 0])
    gold = rng.random((3300, 5)) < shares
    states = (gold @ rng.normal(size=(5, 60)) * 0.6 + rng.normal(size=(3300, 60))).astype("f")
    tests = folds(np.zeros(300, int), np.arange(300), 10)
    odds, fit = fit_states(states[:300], None, LAYERS, gold[:300], tests)
    thresholds = thresholds_for(expit(odds), gold[:300])
    served = expit([fitted_scores(fit, [0] * 5, [], row) for row in states[300:]])
    assert served.mean(axis=0) == approx(shares, abs=0.03)
    chosen = served >= thresholds
    assert gold[:300, 3].sum() < 10 and f1_score(gold[300:, 3], chosen[:, 3]) > 0.5
    assert not chosen[:, 4].any()


@pytest.mark.parametrize("width", [8, 90])
def test_the_ridges_shortcut_gives_what_refitting_would(width):
    rng = np.random.default_rng(0)
    features, wanted = rng.normal(size=(40, width)), rng.normal(size=(40, 3))
    refitted = Ridge(0.3, fit_intercept=False).fit(features[7:], wanted[7:])
    assert _Ridge(features, wanted).held_out(0.3, [np.arange(7)])[:7] == approx(
        refitted.predict(features[:7])
    )
    assert _Ridge(features[7:], wanted[7:]).weights(0.3) == approx(refitted.coef_.T)
