"""Reading CSV files that users and spreadsheets save, and writing ones that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mmram.errors import InputError
from mmram.utils.fileio import atomic_write, read_text

LABEL_VALUES = {'0': 0, '0.0': 0, 'real': 0, '1': 1, '1.0': 1, 'fake': 1}
_MAX_HEADER_LINE = 20
# A spreadsheet evaluates a cell with one of these prefixes as a formula, unless an apostrophe precedes it.
_FORMULA_PREFIXES = ('=', '+', '-', '@', '\t', '\r')


def read_csv_rows(path: Path, required: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number, and its cells by lower-case column name.

    The header is the first line that holds the ``required`` columns. It also determines the delimiter (comma, semicolon
    or tab): `csv.Sniffer` fails on a title line, a single column and rows of unequal length.
    """
    lines = io.StringIO(read_text(path)).readlines()
    start, delimiter, columns = _find_header(path, lines, required)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    min_cell_count = max(map(columns.index, required)) + 1
    try:
        for row in reader:
            line = start + reader.line_num
            cells = [unescape_cell(cell.strip()) for cell in row]
            if not any(cells):
                continue
            if len(cells) < min_cell_count or any(cells[len(columns) :]):
                raise InputError(
                    f'{path}, line {line}: {len(cells)} cells under {len(columns)} columns. '
                    f'Give each row every column, and quote a cell that contains {delimiter!r}.'
                )
            yield line, dict(zip(columns, cells + [''] * (len(columns) - len(cells)), strict=False))
    except csv.Error as error:
        raise InputError(f'{path}, line {start + reader.line_num}: not valid CSV ({error}).') from None


def write_csv_rows(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file whose text stays text in a spreadsheet. `read_csv_rows` reverses the escaping."""
    with atomic_write(path) as temporary_path, temporary_path.open('w', encoding='utf-8', newline='') as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(map(escape_cells, rows))


def escape_cells(row: Sequence[object]) -> list[object]:
    return [_escape_cell(cell) if isinstance(cell, str) else cell for cell in row]


def parse_label(text: str, path: Path, line: int) -> int:
    """Return 0 for real and 1 for fake, given the digit or the word."""
    try:
        return LABEL_VALUES[text.lower()]
    except KeyError:
        raise InputError(f'{path}, line {line}: the label is {text!r}. Write real or 0, fake or 1.') from None


def _find_header(path: Path, lines: Sequence[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number (from 1), its delimiter, and its lower-case column names."""
    best_match: list[str] = []
    for number, line in enumerate(lines[:_MAX_HEADER_LINE], 1):
        for delimiter in ',;\t':
            columns = [cell.strip().strip('"').lower() for cell in line.split(delimiter)]
            if set(required) <= set(columns):
                if repeated := [name for name in columns if name and columns.count(name) > 1]:
                    raise InputError(f'{path}, line {number}: two columns are named {repeated[0]!r}. Remove one.')
                return number, delimiter, columns
            if len(set(required) & set(columns)) > len(set(required) & set(best_match)):
                best_match = columns
    if best_match:
        missing = next(name for name in required if name not in best_match)
        raise InputError(f'{path}: required column {missing!r} is missing (found: {", ".join(best_match):.200}).')
    raise InputError(f'{path} has no header row with the columns {", ".join(required)}. Add it, as UTF-8 text.')


def _escape_cell(text: str) -> str:
    return f"'{text}" if text.lstrip("'").startswith(_FORMULA_PREFIXES) else text


def unescape_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and text.lstrip("'").startswith(_FORMULA_PREFIXES) else text
