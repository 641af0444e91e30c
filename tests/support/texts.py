"""Seeded made-up text."""

import random

# Each is one token, with its leading space, for SmolLM2 and GPT-2.
WORDS = (
    "river stone market winter garden letter engine window doctor forest castle silver paper "
    "yellow bridge summer coffee animal travel music island mirror number orange pocket school "
    "table village water chair cloud dream field glass horse knife light money night ocean plant "
    "queen radio sugar train voice wheel apple bread card bank cash rate limit order refund fee "
    "lost change check phone code account transfer payment pending wrong extra top virtual"
).split()


def words(count, seed):
    """`count` tokens, the first with a leading space."""
    return "".join(f" {word}" for word in random.Random(seed).choices(WORDS, k=count))


def intent_labels(count=77, seed=0):
    """Labels of two to five words whose beginnings overlap, as a bank's intents do."""
    rng = random.Random(seed)
    labels = {}
    while len(labels) < count:
        start = [rng.choice(WORDS[-22:]), rng.choice(WORDS[-3:])]
        labels[" ".join(start + rng.choices(WORDS, k=rng.choice((0, 1, 2, 2, 3))))] = None
    return list(labels)
