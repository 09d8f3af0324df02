"""Selecting the threshold for a false-positive rate from real samples alone, by a distribution-free tolerance bound.

Of n independent real scores, the number above the threshold whose true rate is exactly ``fpr`` is binomial. So the
(k + 1)-th highest score has a rate above ``fpr`` with a probability of at most BinomialCDF(k; n, fpr).
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from mmram.errors import InputError


def compute_min_sample_count(fpr: float, confidence: float) -> int:
    """Return the fewest samples whose maximum bounds the false-positive rate by ``fpr`` with ``confidence``."""
    return math.ceil(math.log1p(-confidence) / math.log1p(-fpr))


def select_threshold(scores: Sequence[float], fpr: float, confidence: float) -> float:
    """Return the lowest of ``scores`` that, with ``confidence``, at most ``fpr`` of new real samples exceed."""
    if len(scores) < (min_count := compute_min_sample_count(fpr, confidence)):
        raise InputError(
            f'{len(scores)} samples are too few: a false-positive rate of {100 * fpr:g}% with {100 * confidence:g}% '
            f'confidence requires {min_count}. Add real clips, or raise --fpr.'
        )
    rank = int((_compute_binomial_cdf(len(scores), fpr) <= 1 - confidence).sum())
    return sorted(scores)[-max(rank, 1)]


def select_empirical_threshold(scores: Sequence[float], fpr: float) -> float:
    """Return the lowest of ``scores`` that at most ``fpr`` of them exceed."""
    return sorted(scores)[-1 - int(fpr * len(scores))]


def select_threshold_across_sources(sources: Collection[Sequence[float]], fpr: float, confidence: float) -> float:
    """Return a threshold that holds on the pooled ``sources`` and on each of them.

    In a source that is too small for ``confidence``, at most ``fpr`` of its own samples exceed the threshold.
    """
    thresholds = [select_threshold([score for scores in sources for score in scores], fpr, confidence)]
    for scores in sources:
        if len(scores) >= compute_min_sample_count(fpr, confidence):
            thresholds.append(select_threshold(scores, fpr, confidence))
        else:
            thresholds.append(select_empirical_threshold(scores, fpr))
    return max(thresholds)


def _compute_binomial_cdf(trial_count: int, probability: float) -> np.ndarray:
    """Return the CDF at 0 to ``trial_count`` - 1. Importing scipy's would take longer than scoring a photo."""
    k = np.arange(1, trial_count)
    log_ratios = np.log((trial_count - k + 1) / k * probability / (1 - probability))  # log(PMF(k) / PMF(k - 1))
    return np.exp(trial_count * math.log1p(-probability) + np.append(0, log_ratios.cumsum())).cumsum()
