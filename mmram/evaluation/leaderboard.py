"""A table of several detectors on several datasets, each with one run or with several seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmram.errors import InputError
from mmram.evaluation.aggregation import ScoredDataset
from mmram.evaluation.bootstrap import bootstrap_video_auc, summarize_replicates
from mmram.evaluation.comparison import require_same_videos
from mmram.evaluation.metrics import has_both_classes
from mmram.evaluation.tables import BoldCell, Table, render_tables

MEAN_COLUMN = 'Mean'
Run = Mapping[str, ScoredDataset]  # by dataset
Leaderboard = dict[str, dict[str, dict[str, Any]]]  # by detector, then by dataset and `MEAN_COLUMN`


def compute_leaderboard(detectors: Mapping[str, Sequence[Run]]) -> Leaderboard:
    """Return each detector's mean video AUC, its ``spread`` over runs, and its ``difference`` from the first.

    ``spread`` is the standard deviation. All runs use the same resamples, so the intervals of differences are paired.
    """
    reference = next(iter(detectors.values()))[0]
    leaderboard: Leaderboard = {}
    baseline = None
    for name, runs in detectors.items():
        # (runs, datasets and their mean, resamples + 1)
        replicates = np.array([_bootstrap_run(name, run, reference) for run in runs])
        mean = replicates.mean(axis=0)
        baseline = mean if baseline is None else baseline
        leaderboard[name] = {
            dataset: summarize_replicates({'video_auc': mean[index], 'difference': mean[index] - baseline[index]})
            | {'runs': len(runs), 'spread': float(replicates[:, index, 0].std(ddof=1)) if len(runs) > 1 else None}
            for index, dataset in enumerate([*reference, MEAN_COLUMN])
        }
    return leaderboard


def _bootstrap_run(detector: str, run: Run, reference: Run) -> list[np.ndarray]:
    """Return the video AUC replicates of each dataset in ``reference``, followed by those of their mean."""
    if run.keys() != reference.keys() or MEAN_COLUMN in run:
        raise InputError(
            f'Every run needs the same datasets, none named {MEAN_COLUMN}: '
            f'{detector} has {[*run]}, the first {[*reference]}.'
        )
    for dataset, scored in run.items():
        try:
            require_same_videos(reference[dataset], scored)
        except InputError as error:
            raise InputError(f'{dataset!r} differs between the first run (A) and {detector} (B). {error}') from None
        if not has_both_classes(scored.labels):
            raise InputError(f'{dataset!r} has only one class, so it has no AUC. Leave it out.')
    replicates = np.broadcast_arrays(*(bootstrap_video_auc(run[dataset]) for dataset in reference))
    return [*replicates, np.stack(replicates).mean(axis=0)]


def format_leaderboard(leaderboard: Leaderboard, style: str = 'text') -> str:
    """Return a table with a row for each detector, and the best value of each column in bold."""
    columns = list(next(iter(leaderboard.values())))
    best = {column: max(round(row[column]['video_auc'], 1) for row in leaderboard.values()) for column in columns}

    def format_cell(metrics: dict[str, Any], column: str) -> str:
        text = f'{metrics["video_auc"]:.1f}' + ('' if metrics['spread'] is None else f' ± {metrics["spread"]:.1f}')
        return BoldCell(text) if len(leaderboard) > 1 and round(metrics['video_auc'], 1) == best[column] else text

    rows = [[name, *(format_cell(row[column], column) for column in columns)] for name, row in leaderboard.items()]
    run_counts = [
        f'{name} {row[MEAN_COLUMN]["runs"]}' for name, row in leaderboard.items() if row[MEAN_COLUMN]['runs'] > 1
    ]
    notes = [f'Mean ± standard deviation over runs: {", ".join(run_counts)}.'] if run_counts else []
    return render_tables(
        [Table('Video AUC in percent', [['Detector', *columns], *rows], label_column_count=1)], notes, style
    )


def format_intervals(leaderboard: Leaderboard, style: str = 'text') -> str:
    """Return tables of each dataset's AUC with intervals, and of paired differences from the first detector."""
    baseline_name, *other_names = leaderboard

    def build_table(title: str, names: list[str], key: str, format_spec: str) -> Table:
        def format_cell(metrics: dict[str, Any]) -> str:
            low, high = metrics[f'{key}_interval'] or [metrics[key]] * 2
            return f'{metrics[key]:{format_spec}} ({low:{format_spec}}, {high:{format_spec}})'

        rows = [
            [dataset, *(format_cell(leaderboard[name][dataset]) for name in names)]
            for dataset in leaderboard[baseline_name]
        ]
        return Table(title, [['Dataset', *names], *rows], label_column_count=1)

    tables = [build_table('Video AUC in percent, with 95% intervals', list(leaderboard), 'video_auc', '.1f')]
    if other_names:
        tables.append(
            build_table(
                f'Difference from {baseline_name}, with paired 95% intervals', other_names, 'difference', '+.1f'
            )
        )
    return render_tables(tables, [], style)
