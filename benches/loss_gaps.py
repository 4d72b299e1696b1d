"""How far two loss curves lie apart."""

import statistics
from collections.abc import Sequence

# Curves are compared by the means of so many steps. Rounding alone parts single steps by more.
WINDOW = 50


def gaps(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """For each window, the difference of its means as a share of theirs."""
    windows = (slice(first, first + WINDOW) for first in range(0, len(ours), WINDOW))
    return [abs(statistics.mean(ours[it]) / statistics.mean(theirs[it]) - 1) for it in windows]
