"""The wording of warnings about how a prompt was read."""

import math

from scorer.api import Notice, TokenLogprob
from scorer.errors import quoted


def tail_rescored(tail: str) -> Notice:
    return Notice(
        "prompt_tail_rescored",
        "A token spans the join, so every logprob includes the prompt's last part, "
        f"{quoted(tail)}.",
    )


def low_mass(mass: float, best: TokenLogprob) -> Notice:
    return Notice(
        "low_mass",
        f"The candidates' first tokens hold {100 * mass:.2g}% of the model's probability. It "
        f"preferred {quoted(best.token)} ({math.exp(best.logprob):.0%}). Check the prompt, the "
        "spellings and the separator.",
    )
