"""Which rows `--limit` keeps. A job resumes by this choice, so it is a stored format."""

import random
from collections.abc import Iterator


def sampled_numbers(total: int, limit: int, seed: int) -> Iterator[int]:
    """`limit` of the numbers from 1 to `total`, in order, with every such set equally likely."""
    draw = random.Random(seed).random  # The one method that Python keeps the same for a seed.
    for number in range(1, total + 1):
        if draw() * (total - number + 1) < limit:
            limit -= 1
            yield number
