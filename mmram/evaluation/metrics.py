"""Ranking metrics, in percent. Label 1 is fake, and a higher score means more likely fake."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from mmram.errors import InputError


def has_both_classes(labels: ArrayLike) -> bool:
    return len(np.unique(np.asarray(labels))) == 2


def compute_auc(labels: ArrayLike, scores: ArrayLike) -> float:
    """Return the ROC AUC in percent: the probability that a fake scores above a real, with a tie counting half."""
    if not has_both_classes(labels):
        raise InputError('An AUC needs both real and fake examples. Add the class that is missing.')
    return 100 * float(roc_auc_score(labels, scores))


def compute_curve_metrics(labels: ArrayLike, scores: ArrayLike) -> dict[str, float | None]:
    """Return average precision, the equal error rate, and the highest TPR at an FPR of at most 1% and 5%."""
    if not has_both_classes(labels):
        return dict.fromkeys(('ap', 'eer', 'tpr_at_1_fpr', 'tpr_at_5_fpr'))
    fpr, tpr, _ = roc_curve(labels, scores, drop_intermediate=False)
    return {
        'ap': 100 * float(average_precision_score(labels, scores)),
        # The two errors are equal where fpr + tpr, which only rises along the curve, reaches 1.
        'eer': 100 * float(np.interp(1, fpr + tpr, fpr)),
        'tpr_at_1_fpr': 100 * float(tpr[fpr <= 0.01].max()),
        'tpr_at_5_fpr': 100 * float(tpr[fpr <= 0.05].max()),
    }
