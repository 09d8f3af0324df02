"""Compute the AUC and the flagged percentage of each class from the journals of `mmram predict --out`."""

import argparse
from pathlib import Path

import numpy as np

from mmram.cli import handle_cli_errors
from mmram.errors import InputError
from mmram.evaluation import ScoreRow, summarize
from mmram.evaluation.tables import Table, render_tables
from mmram.reporting.journal import read_journals
from mmram.reporting.results import Result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        '--set', dest='sets', nargs=2, action='append', required=True, type=Path, metavar=('FAKES', 'REALS')
    )
    parser.add_argument('--format', choices=('text', 'markdown', 'latex'), default='text')
    args = parser.parse_args()
    header = ['Set', 'Fakes', 'Reals', 'AUC by suspicion', 'AUC by score', 'Fakes flagged, %', 'Reals flagged, %']
    print(
        render_tables(
            [
                Table(
                    'Verdicts', [header, *(_build_row(*directories) for directories in args.sets)], label_column_count=1
                )
            ],
            [],
            args.format,
        )
    )


def _build_row(*directories: Path) -> list[str]:
    results_by_class = [[result for result, _ in read_journals(directory)] for directory in directories]
    for directory, results in zip(directories, results_by_class, strict=True):
        if any(result['status'] == 'pending' for result in results):
            raise InputError(f'The scan in {directory} is unfinished. Run `mmram predict` again.')
    flagged_percentages = [
        f'{100 * np.mean([result["verdict"] == "fake" for result in results]):.0f}' for results in results_by_class
    ]
    aucs = [_format_auc(*results_by_class, key=key) for key in ('suspicion', 'score')]
    return [directories[0].name, *(str(len(results)) for results in results_by_class), *aucs, *flagged_percentages]


def _format_auc(*results_by_class: list[Result], key: str) -> str:
    """Return the AUC of the results' ``key`` with its interval. A result without that value is imputed."""
    rows = [
        ScoreRow('set', f'{label}-{index}', None, None, label, dict(result)[key])  # type: ignore[arg-type]
        for label, results in zip((1, 0), results_by_class, strict=True)
        for index, result in enumerate(results)
    ]
    [summary] = summarize(rows).values()
    low, high = summary['video_auc_interval'] or [summary['video_auc']] * 2
    return f'{summary["video_auc"]:.1f} ({low:.1f}, {high:.1f})'


if __name__ == '__main__':
    with handle_cli_errors():
        main()
