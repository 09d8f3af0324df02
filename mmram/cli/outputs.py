"""The outputs that `predict` and `report` share: terminal lines, the CSV table, the HTML report and the counts."""

import argparse
import json
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from mmram.errors import InputError
from mmram.utils.fileio import acquire_lock, create_staging_directory, escape_control_characters

if TYPE_CHECKING:
    from mmram.reporting.images import ReportImages
    from mmram.reporting.results import Result


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add('--json', action='store_true', help='print one JSON object for each input, with every frame and face')
    add('--csv', type=Path, metavar='FILE', help='write a row for each input')
    add('--report', type=Path, metavar='DIR', help='write report.html in this directory')


class OutputWriter:
    """Passes each result to the terminal, the table and the report, and counts it."""

    def __init__(self, args: argparse.Namespace, stack: ExitStack, has_journal: bool) -> None:
        from mmram.reporting.csv_report import ResultTable
        from mmram.reporting.html_report import HtmlReport

        self._args, self._model_name, self._pending_names = args, '', Counter[str | None]()
        self.counts: Counter[str] = Counter()
        self._table = None
        if args.csv:
            temporary_path = stack.enter_context(create_staging_directory(args.csv.parent)) / args.csv.name
            self._table = stack.enter_context(closing(ResultTable(args.csv, temporary_path)))
        self.report = stack.enter_context(HtmlReport(has_journal, _get_shard(args))) if args.report else None

    def set_expected_inputs(self, names: Iterable[str | None], model_name: str) -> None:
        """Declare the inputs of the run. Those that have no result when it ends are written as pending."""
        self._pending_names, self._model_name = Counter(names), model_name

    def add(self, result: Result, images: ReportImages, printed: bool = True, listed: bool = True) -> None:
        """Count a result, and write it to each output if it is ``listed``."""
        from tqdm import tqdm

        from mmram.reporting.text import format_result, get_outcome

        self.counts[get_outcome(result)] += 1
        if self._table and listed:
            self._table.add(result)
        if self.report:
            self.report.add(result, images, listed)
        if result['path'] in self._pending_names:
            self._pending_names[result['path']] -= 1
        if printed and listed and not (self._args.json and result['status'] == 'pending'):
            with tqdm.external_write_mode():
                print(json.dumps(result) if self._args.json else format_result(result), flush=True)

    def save_partial(self) -> None:
        """Save the outputs of a run that stopped early, if it has any result."""
        from mmram.reporting.images import ReportImages
        from mmram.reporting.journal import create_pending_result

        if self._pending_names and self.counts:
            for name in list(self._pending_names.elements()):
                self.add(create_pending_result(name, self._model_name), ReportImages(), printed=False)
            self.save()

    def save(self) -> None:
        from mmram.reporting.html_report import REPORT_FILE
        from mmram.reporting.text import format_counts

        if self._table:
            _print_saved(self._args.csv, self._table.save())
        if self.report:
            _print_saved(path := self._args.report / REPORT_FILE, self.report.write(path))
        print(('Unfinished: ' if self.counts['pending'] else '') + format_counts(self.counts), file=sys.stderr)


def get_output_paths(args: argparse.Namespace) -> list[Path]:
    from mmram.reporting.html_report import REPORT_FILE

    return [path for path in (args.csv, args.report and args.report / REPORT_FILE) if path]


@contextmanager
def open_outputs(args: argparse.Namespace, journals: Iterable[Path] = ()) -> Iterator[OutputWriter]:
    """Reject unusable output paths before any work, and save the outputs at the end, also after Ctrl-C or SIGTERM."""
    journals = list(journals)
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        _check_paths(args, journals)
        for path in get_output_paths(args):
            path.parent.mkdir(parents=True, exist_ok=True)
            message = f'Another command is writing {path}. Wait for it, or name another output.'
            stack.enter_context(acquire_lock(path.with_name(f'.{path.name}.lock'), message))
        _check_shard(args)
        outputs = OutputWriter(args, stack, has_journal=bool(journals))
        try:
            yield outputs
        except BaseException:
            with suppress(OSError):  # the first error names the cause, such as a full disk
                outputs.save_partial()
            raise
        outputs.save()


def _get_shard(args: argparse.Namespace) -> tuple[int, int]:
    return getattr(args, 'shard', (0, 1))


def _check_paths(args: argparse.Namespace, journals: list[Path]) -> None:
    """Reject an output that would replace another output, a journal, or a file of the user's."""
    from mmram.reporting.csv_report import check_table_path
    from mmram.reporting.journal import get_input_key, is_journal_file

    paths = get_output_paths(args)
    if args.csv:
        check_table_path(args.csv)
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f'--csv and --report both name {paths[0]}. Name another --csv.')
    for path in paths:
        if path.is_dir():
            raise InputError(f'{path} is a directory, so it is not replaced. Name another output.')
        if any(is_journal_file(get_input_key(path.resolve()), journal.resolve()) for journal in journals):
            raise InputError(f'--csv {path} is a file of the journal, so it is not replaced. Name another.')


def _check_shard(args: argparse.Namespace) -> None:
    """Reject the table or the report of another shard."""
    from mmram.inference.inputs import get_shard_index
    from mmram.reporting.csv_report import read_input_names
    from mmram.reporting.html_report import REPORT_FILE, SHARD_HINT, check_report_shard

    index, count = _get_shard(args)
    if args.csv and count > 1 and any(get_shard_index(name, count) != index for name in read_input_names(args.csv)):
        raise InputError(f'--csv {args.csv} has rows that are not of shard {index}/{count}. {SHARD_HINT}')
    if args.report:
        check_report_shard(args.report / REPORT_FILE, (index, count))


def _print_saved(path: Path, backup: Path | None) -> None:
    suffix = f'. The earlier file had other content, and is now {backup}' if backup else ''
    print(escape_control_characters(f'Wrote {path}{suffix}'), file=sys.stderr)
