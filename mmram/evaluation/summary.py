"""Computes all metrics of a dataset, with the sample counts behind them."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

from mmram.benchmarks.protocols import get_expected_counts
from mmram.evaluation.aggregation import ScoredDataset, group_scores_by_dataset
from mmram.evaluation.bootstrap import bootstrap_auc, bootstrap_fpr, summarize_auc_replicates, summarize_replicates
from mmram.evaluation.metrics import compute_auc, compute_curve_metrics, has_both_classes
from mmram.evaluation.paper_results import PAPER_RESULTS
from mmram.evaluation.scores import UNSCORED_STATUSES, ScoreRow


def summarize(rows: Iterable[ScoreRow]) -> dict[str, dict[str, Any]]:
    """Return a JSON-serializable summary of each dataset. Metrics are in percent, and None where undefined."""
    return {name: summarize_dataset(scored) for name, scored in group_scores_by_dataset(rows).items()}


def summarize_dataset(scored: ScoredDataset) -> dict[str, Any]:
    """Return one dataset's metrics, intervals and counts, with the paper's results if its protocol matches."""
    is_scored = scored.statuses == 'ok'
    labels, scores = scored.labels, scored.video_scores
    metadata = describe_dataset(scored)
    is_complete = all(count['found'] == count['expected'] for count in metadata['counts'].values())
    return {
        **summarize_auc_replicates(bootstrap_auc(scored), scored.method_names),
        'video_auc_scored_only': compute_auc(labels[is_scored], scores[is_scored])
        if has_both_classes(labels[is_scored])
        else None,
        **compute_curve_metrics(labels, scores),
        **summarize_replicates({'fp': bootstrap_fpr(scored)}),
        **metadata,
        # A protocol with a suffix departs from the paper, and is not a key of PAPER_RESULTS.
        'paper': deepcopy(PAPER_RESULTS.get(scored.protocol)) if is_complete else None,
    }


def describe_dataset(scored: ScoredDataset) -> dict[str, Any]:
    """Return the protocol, the counts by class, and whether the scores are probabilities."""
    expected = get_expected_counts(scored.protocol)
    counts: dict[str, dict[str, Any]] = {}
    for label, name in enumerate(('real', 'fake')):
        statuses = scored.statuses[scored.labels == label].tolist()
        counts[name] = {
            'found': len(statuses),
            'expected': expected[label] if expected else None,
            **{status: statuses.count(status) for status in UNSCORED_STATUSES},
            'frames': int((scored.labels[scored.frame_video_indices] == label).sum()),
        }
    return {
        'protocol': scored.protocol or None,
        'counts': counts,
        'partial': any(count['found'] < (count['expected'] or 0) for count in counts.values()),
        'probabilities': scored.has_probabilities,
        'unscored_at': scored.fill_value,
    }
