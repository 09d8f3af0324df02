"""`mmram report`."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mmram.cli.outputs import add_output_flags, open_outputs
from mmram.errors import InputError

if TYPE_CHECKING:
    from mmram.reporting.journal import JournalEntry
    from mmram.reporting.results import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'directories', nargs='+', type=Path, metavar='DIR', help='the --out directory of `mmram predict`'
    )
    add_output_flags(parser)
    add = parser.add_argument_group('selection', 'The counts always cover every input.').add_argument
    add('--flagged', action='store_true', help='list the inputs that are flagged or declare themselves generated')
    add('--min-suspicion', type=float, metavar='X', help='list the inputs whose suspicion is at least X, such as 0.4')
    add('--compare', type=Path, metavar='OLD_DIR', help='list the inputs whose verdict differs from that in this scan')


def run(args: argparse.Namespace) -> None:
    from mmram.reporting.comparison import ScanComparison
    from mmram.reporting.journal import read_entries

    if args.min_suspicion is not None and not 0 <= args.min_suspicion <= 1:
        raise InputError(f'--min-suspicion is {args.min_suspicion:g}. Give a value from 0 to 1, such as 0.4.')
    printed = args.json or not (args.csv or args.report)
    directories = list({path.expanduser().resolve(): path.expanduser() for path in args.directories}.values())
    old_directory = args.compare and args.compare.expanduser()
    comparison = ScanComparison(read_entries(old_directory)) if old_directory else None
    with open_outputs(args, filter(None, [*directories, old_directory])) as outputs:
        if outputs.report:
            outputs.report.has_row_thumbnails = args.flagged or args.min_suspicion is not None or bool(comparison)
        for key, result, images in _read_distinct_entries(directories):
            listed = _is_selected(result, args)
            if comparison and (change := comparison.describe_change(key, result)):
                result['notes'].append(change)
            elif comparison:
                listed = False
            outputs.add(result, images, printed, listed or result['status'] == 'pending')
        if comparison and outputs.report:
            outputs.report.summary = comparison.summarize()
    if comparison:
        print(comparison.summarize(), file=sys.stderr)
    if outputs.counts['pending'] or (comparison and comparison.is_unfinished):
        name = 'The scan' if outputs.counts['pending'] else f'The scan in {old_directory}'
        raise InputError(f'{name} is unfinished: it was stopped, or is still running. Repeat its command to finish it.')


def _is_selected(result: Result, args: argparse.Namespace) -> bool:
    """Return whether a result meets --flagged or --min-suspicion. Without either, all do."""
    from mmram.reporting.text import get_outcome

    conditions = [get_outcome(result) in ('fake', 'declared')] if args.flagged else []
    if args.min_suspicion is not None:
        conditions.append(result['suspicion'] is not None and result['suspicion'] >= args.min_suspicion)
    return any(conditions) or not conditions


def _read_distinct_entries(directories: list[Path]) -> Iterator[JournalEntry]:
    """Yield a file that several scans hold, under one path and with the same bytes, once: from the last of them."""
    from mmram.reporting.journal import read_entries

    latest = {
        (key, result['sha256']): (directory, result['verdict'])
        for directory in directories[1:]
        for key, result, _ in read_entries(directory)
    }
    repeated_count = changed_count = 0
    for directory in directories:
        for entry in read_entries(directory):
            source, verdict = latest.get((entry.key, entry.result['sha256']), (directory, None))
            if source == directory:
                yield entry
            else:
                repeated_count += 1
                changed_count += verdict != entry.result['verdict']
    if repeated_count:
        print(
            f'note: {repeated_count:,} results are superseded by a scan that is named later, {changed_count:,} of '
            'them with another verdict. --compare lists those.',
            file=sys.stderr,
        )
