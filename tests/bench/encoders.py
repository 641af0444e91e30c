"""The classifier's peers: frozen sentence encoders under a logistic regression."""

import functools

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, KFold
from transformers import AutoModel, AutoTokenizer

ENCODERS = ("all-mpnet-base-v2", "all-MiniLM-L6-v2")
_STRENGTHS = (10, 100, 1000)
_CUTS = np.arange(0.05, 0.95, 0.025)


class Encoder:
    """The normalised mean of the tokens, as both models' cards have it."""

    def __init__(self, name):
        self._tokenizer = AutoTokenizer.from_pretrained(f"sentence-transformers/{name}")
        self._model = AutoModel.from_pretrained(f"sentence-transformers/{name}").eval()
        self._known = {}

    @torch.inference_mode()
    def __call__(self, texts):
        new = sorted(set(texts) - self._known.keys(), key=len)
        for part in (new[start : start + 32] for start in range(0, len(new), 32)):
            batch = self._tokenizer(part, padding=True, truncation=True, return_tensors="pt")
            sums = (self._model(**batch)[0] * batch["attention_mask"][..., None]).sum(1)
            self._known.update(zip(part, torch.nn.functional.normalize(sums).numpy(), strict=True))
        return np.array([self._known[text] for text in texts])


encoder = functools.cache(Encoder)


def predicted_labels(name, texts, labels, new_texts):
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": _STRENGTHS}, cv=5)
    return search.fit(encoder(name)(texts), labels).predict(encoder(name)(new_texts))


def predicted_tags(name, texts, flags, new_texts):
    """With one threshold for all tags, and with one for each. Both, and the penalty, are tuned by
    cross-validation."""
    features = encoder(name)(texts)

    def shares(strength, train, rows):
        fit = LogisticRegression(C=strength, max_iter=1000).fit
        columns = [
            fit(features[train], gold).predict_proba(rows)[:, 1] if gold.any() else 0 * rows[:, 0]
            for gold in flags[train].T
        ]
        return np.transpose(columns)

    held_out = {strength: np.empty(flags.shape) for strength in _STRENGTHS}
    for train, test in KFold(5, shuffle=True, random_state=0).split(features):
        for strength, found in held_out.items():
            found[test] = shares(strength, train, features[test])
    tried = [(strength, cut) for strength in _STRENGTHS for cut in _CUTS]
    strength, cut = max(
        tried, key=lambda t: f1_score(flags, held_out[t[0]] >= t[1], average="micro")
    )
    nearest_first = sorted(_CUTS, key=lambda other: abs(other - cut))
    by_cut = [
        f1_score(flags, held_out[strength] >= c, average=None, zero_division=0)
        for c in nearest_first
    ]
    found = shares(strength, slice(None), encoder(name)(new_texts))
    return found >= cut, found >= np.array(nearest_first)[np.argmax(by_cut, axis=0)]
