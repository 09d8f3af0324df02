"""`mmram evaluate`: metrics and plots from the score files of any detector."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from mmram.errors import InputError
from mmram.utils.fileio import escape_path

if TYPE_CHECKING:
    from mmram.evaluation import ScoredDataset

_Runs = dict[str, dict[str, 'ScoredDataset']]  # by file, then by dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'scores',
        nargs='*',
        type=Path,
        metavar='SCORES.csv',
        help="files with video, label and score, or predict's with a label",
    )
    output = parser.add_mutually_exclusive_group()
    output.add_argument('--format', choices=('text', 'markdown', 'latex', 'json'), default='text', help='default: text')
    output.add_argument('--json', dest='format', action='store_const', const='json', help='short for --format json')
    parser.add_argument(
        '--compare', action='store_true', help='compare two runs on the same videos, second minus first'
    )
    parser.add_argument(
        '--detector',
        nargs='+',
        action='append',
        metavar=('NAME', 'SCORES.csv'),
        help="a row of a paper's table, with a file for each seed; repeat it for each detector",
    )
    parser.add_argument('--intervals', action='store_true', help='with --detector: intervals and paired differences')
    parser.add_argument('--plot', type=Path, metavar='DIR', help='draw ROC curves and histograms in this directory')
    parser.add_argument('--plot-format', choices=('png', 'pdf', 'svg'), default='png', help='default: png')


def run(args: argparse.Namespace) -> None:
    from mmram.evaluation import (
        format_comparison,
        format_table,
        group_scores_by_dataset,
        read_scores,
        summarize_dataset,
    )

    if bool(args.scores) == bool(args.detector) or (args.detector and args.compare):
        raise InputError('Name score files, or else give only --detector NAME SCORES.csv for each row of a table.')
    if args.detector:
        _evaluate_detectors(args)
        return
    if args.compare and len(args.scores) != 2:
        raise InputError(f'--compare takes two score files, not {len(args.scores)}.')
    if len(set(args.scores)) < len(args.scores):
        raise InputError(f'{Counter(args.scores).most_common(1)[0][0]} is given twice. Name each file once.')
    runs = {escape_path(path): group_scores_by_dataset(read_scores(path)) for path in args.scores}
    datasets = _flatten_runs(runs)

    if args.compare:
        file_a, file_b = runs
        results = _compare_shared_datasets(runs)
    else:
        results = {key: summarize_dataset(scored) for key, scored in datasets.items()}
    if args.format == 'json':
        print(json.dumps(results, indent=2, allow_nan=False))
    else:
        print(
            format_comparison(results, (file_a, file_b), args.format)
            if args.compare
            else format_table(results, args.format)
        )
    if args.plot:
        from mmram.visualization.curves import save_curves
        from mmram.visualization.plots import shorten_paths

        labelled_runs = dict(zip(shorten_paths(args.scores), runs.values(), strict=True))
        _print_paths(save_curves(_flatten_runs(labelled_runs), args.plot, args.plot_format))


def _evaluate_detectors(args: argparse.Namespace) -> None:
    from mmram.evaluation import group_scores_by_dataset, read_scores
    from mmram.evaluation.leaderboard import compute_leaderboard, format_intervals, format_leaderboard

    detectors = {
        name: [group_scores_by_dataset(read_scores(Path(file))) for file in files] for name, *files in args.detector
    }
    if len(detectors) < len(args.detector) or not all(detectors.values()):
        raise InputError('Give each --detector a unique name, followed by at least one score file.')
    leaderboard = compute_leaderboard(detectors)
    if args.format == 'json':
        print(json.dumps(leaderboard, indent=2, allow_nan=False))
    else:
        print((format_intervals if args.intervals else format_leaderboard)(leaderboard, args.format))
    if args.plot:
        from mmram.visualization.curves import save_detector_curves

        _print_paths(save_detector_curves(detectors, args.plot, args.plot_format))


def _flatten_runs(runs: _Runs) -> dict[str, ScoredDataset]:
    """Return every dataset by name, or as 'DATASET (FILE)' if several files contain that name."""
    file_counts = Counter(dataset for datasets in runs.values() for dataset in datasets)
    return {
        dataset if file_counts[dataset] == 1 else f'{dataset} ({file})': datasets[dataset]
        for dataset in file_counts
        for file, datasets in runs.items()
        if dataset in datasets
    }


def _compare_shared_datasets(runs: _Runs) -> dict[str, dict]:
    from mmram.evaluation import compare_runs

    (file_a, run_a), (file_b, run_b) = runs.items()
    if not run_a.keys() & run_b.keys():
        raise InputError(
            f'No dataset is in both files: {file_a} has {[*run_a]}, {file_b} has {[*run_b]}. Use the same names.'
        )
    comparisons = {}
    for dataset in run_a | run_b:
        if dataset not in run_a or dataset not in run_b:
            print(f'Not compared: {dataset!r} is only in {file_a if dataset in run_a else file_b}.', file=sys.stderr)
            continue
        try:
            comparisons[dataset] = compare_runs(run_a[dataset], run_b[dataset])
        except InputError as error:
            raise InputError(f'Cannot compare {dataset!r} in {file_a} (A) and {file_b} (B). {error}') from None
    return comparisons


def _print_paths(paths: list[Path]) -> None:
    for path in paths:
        print(f'Wrote {escape_path(path)}', file=sys.stderr)
