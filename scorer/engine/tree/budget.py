"""Shares the tree pass's memory out among its stores."""

from scorer.engine.tree.messages import Stores

_FEWEST_STATES, _MOST_STATES = 4, 32
_MOST_LINES = 2048


def share_out(budget: int, costs: Stores, wanted_slots: int) -> Stores:
    """States get a quarter of `budget` bytes, the journal an eighth, and slots the rest."""
    states = lines = 0
    if costs.states:
        states = min(max(budget // 4 // costs.states, _FEWEST_STATES), _MOST_STATES)
        lines = min(budget // 8 // costs.lines, _MOST_LINES)
    left = max(budget - states * costs.states - lines * costs.lines, 0)
    return Stores(min(wanted_slots, left // max(costs.slots, 1)), states, lines)
