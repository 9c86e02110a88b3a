"""The 95% interval of a mean difference between paired runs."""

from collections.abc import Sequence

from scipy.special import stdtrit

from fedpob import Array
from fedpob.experiments import mean_and_error


def mean_and_margin(
    differences: Sequence[float] | Array, tasks: Sequence[str]
) -> tuple[float, float]:
    """The mean, and half its interval by Student's t. The unit is `mean_and_error`'s."""
    mean, error = mean_and_error(differences, tasks)
    units = len(set(tasks))
    if units == 1:
        units = len(differences)
    return mean, float(error * stdtrit(units - 1, 0.975))
