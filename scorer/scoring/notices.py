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


def name_dropped(indices: list[int]) -> Notice:
    others = f", and {len(indices) - 1:,} more" if len(indices) > 1 else ""
    return Notice(
        "name_dropped",
        f"This model's chat template leaves out `messages[{indices[0]}].name`{others}, so the "
        "model cannot tell who speaks. Put the name in `content`.",
    )


def low_mass(mass: float, best: TokenLogprob) -> Notice:
    return Notice(
        "low_mass",
        f"The candidates' first tokens hold {100 * mass:.2g}% of the model's probability. It "
        f"preferred {quoted(best.token)} ({math.exp(best.logprob):.0%}). Check the prompt, the "
        "spellings and the separator.",
    )
