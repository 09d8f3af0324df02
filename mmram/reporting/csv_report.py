"""Results as a CSV file, with a row for each input."""

import csv
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from mmram.errors import InputError
from mmram.reporting import text
from mmram.reporting.journal import create_pending_result
from mmram.reporting.results import Result
from mmram.utils.csv_io import escape_cells, unescape_cell
from mmram.utils.fileio import copy_to_backup

_SCALAR_KEYS = ('path', 'status', 'verdict', 'score', 'reason', 'model', 'kind', 'duration', 'most_suspicious')
_COLUMNS_0_2 = [*_SCALAR_KEYS, 'people', 'flagged_people', 'segments', 'fpr', 'notes']
_COLUMNS_0_4 = [*_COLUMNS_0_2, 'suspicion', 'finding', 'declared', 'unjudged_people', 'examined', 'sha256']
COLUMNS = [*_COLUMNS_0_4, 'reason_code', 'model_sha256', 'version']
_ENCODING = 'utf-8-sig'  # without a BOM, Excel garbles names that are not ASCII


class ResultTable:
    """Rows that are written to ``temporary_path``, and become ``path`` when they are saved."""

    def __init__(self, path: Path, temporary_path: Path) -> None:
        self._path, self._temporary_path = path, temporary_path
        self._file = temporary_path.open('w', encoding=_ENCODING, errors='replace', newline='')
        self._writer = csv.writer(self._file)
        self._writer.writerow(COLUMNS)

    def add(self, result: Result) -> None:
        self._writer.writerow(_format_row(result))

    def close(self) -> None:
        self._file.close()

    def save(self) -> Path | None:
        """Return the backup of the earlier file, which is made if it has a row that the new table lacks."""
        self.close()
        backup = copy_to_backup(self._path) if self._path.exists() and not self._covers_earlier_rows() else None
        self._temporary_path.replace(self._path)
        return backup

    def _covers_earlier_rows(self) -> bool:
        try:
            with closing(_read_rows(self._path)) as rows:
                header = next(rows, [])
                hashes = {hash(tuple(row[: len(header)])) for row in _read_rows(self._temporary_path)}
                return hash(tuple(header)) in hashes and all(
                    hash(tuple(row)) in hashes or _is_pending(row) for row in rows
                )
        except csv.Error:
            return False


def check_table_path(path: Path) -> None:
    """Reject an existing file that does not have mmram's columns, as after a forgotten name: --csv a.mp4 b.mp4."""
    if not path.exists():
        return
    if path.is_file():
        with path.open(encoding=_ENCODING, errors='replace') as file:
            header = file.readline(1000)
        if not header or header.strip().split(',') in (COLUMNS, _COLUMNS_0_4, _COLUMNS_0_2):
            return
    raise InputError(f"--csv {path} exists and is no table of mmram's results, so it is not replaced. Name another.")


def read_input_names(path: Path) -> list[str]:
    """Return the `path` column of a table that passed `check_table_path`, or nothing if there is no file."""
    try:
        return [unescape_cell(row[0]) for row in _read_rows(path)][1:] if path.exists() else []
    except csv.Error as error:
        raise InputError(f'--csv {path} is not valid CSV ({error}), so it is not replaced. Name another.') from None


def _read_rows(path: Path) -> Generator[list[str]]:
    with path.open(encoding=_ENCODING, errors='replace', newline='') as file:
        yield from filter(None, csv.reader(file))


def _is_pending(row: list[str]) -> bool:
    """Return whether a row is the unedited placeholder of an input that a scan had not reached."""
    cells = dict(zip(COLUMNS, map(unescape_cell, row), strict=False))
    return row == _format_row(create_pending_result(cells['path'], cells.get('model', '')))


def _format_row(result: Result) -> list[str]:
    people, examined = result['people'] or [], result['examined']
    values = [
        *(dict(result)[key] for key in _SCALAR_KEYS),
        len(people),
        ' '.join(str(person['person']) for person in people if person['verdict'] == 'fake'),
        '; '.join(
            f'person {segment["person"]} from {segment["start"]:.2f} to {segment["end"]:.2f}'
            for segment in result['segments'] or ()
        ),
        result['calibration']['fpr'] if result['calibration'] else None,
        '; '.join(result['notes']),
        result['suspicion'],
        ' '.join(dict.fromkeys(person['finding'] for person in people if person['finding'])),
        text.describe_origin_claim(result),
        sum(map(text.has_quality_issue, people)),
        examined and f'from {examined["start"]:.2f} to {examined["end"]:.2f}',
        result['sha256'],
        result['reason_code'],
        result['model_sha256'],
        result['version'],
    ]
    return ['' if cell is None else str(cell) for cell in escape_cells(values)]
