"""Paired comparison of two runs on the same videos."""

from dataclasses import replace
from typing import Any

from mmram.errors import InputError
from mmram.evaluation.aggregation import ScoredDataset
from mmram.evaluation.bootstrap import bootstrap_auc, summarize_auc_replicates
from mmram.evaluation.summary import describe_dataset


def compare_runs(a: ScoredDataset, b: ScoredDataset) -> dict[str, Any]:
    """Return the AUCs of runs ``a`` and ``b``, and the ``difference`` b - a with a paired interval.

    Both runs use the same resamples, so the variance from the choice of videos cancels.
    """
    require_same_videos(a, b)
    # Another detector's file seldom names the methods, and they belong to the videos rather than to a run.
    methods = a.methods if a.method_names else b.methods
    a, b = replace(a, methods=methods), replace(b, methods=methods)
    replicates_a, replicates_b = bootstrap_auc(a), bootstrap_auc(b)
    return {
        'a': summarize_auc_replicates(replicates_a, a.method_names) | describe_dataset(a),
        'b': summarize_auc_replicates(replicates_b, a.method_names) | describe_dataset(b),
        'difference': summarize_auc_replicates(
            {name: replicates_b[name] - replicates_a[name] for name in replicates_a}, a.method_names
        ),
    }


def require_same_videos(a: ScoredDataset, b: ScoredDataset) -> None:
    """Raise InputError unless both runs have the same video names and labels."""
    exclusive_names = {'A': set(a.names) - set(b.names), 'B': set(b.names) - set(a.names)}
    if mismatches := [
        f'{len(names)} only in {run}, such as {min(names)!r}' for run, names in exclusive_names.items() if names
    ]:
        raise InputError(
            f'The runs hold different videos: {"; ".join(mismatches)}. '
            'Use the same names in both files, and give a video that a detector skipped a row with an empty score.'
        )
    if conflicts := [name for name, differs in zip(a.names, a.labels != b.labels, strict=True) if differs]:
        raise InputError(
            f'The runs disagree on {len(conflicts)} of the labels, such as that of {conflicts[0]!r}. '
            'Use 1 for fake and 0 for real in both files.'
        )
