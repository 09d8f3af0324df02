"""The scores file: a row for each face, from mmram or from another detector."""

import math
from collections.abc import Iterable
from pathlib import Path
from sys import intern
from typing import NamedTuple

from mmram.errors import InputError, ReasonCode
from mmram.utils.csv_io import parse_label, read_csv_rows, write_csv_rows

UNNAMED = 'unnamed'
UNSCORED_STATUSES = ('no_face', 'unreadable')


class ScoreRow(NamedTuple):
    """One face. A clip without a score has a single row, whose frame, face and score are None."""

    dataset: str
    video: str
    frame: int | None  # None beside a score: the detector scored the video as a whole
    face: int | None
    label: int
    score: float | None
    protocol: str = ''
    method: str = ''
    status: str = 'ok'


def write_scores(path: Path, rows: Iterable[ScoreRow]) -> None:
    # A float32 cast to float64 round-trips exactly, so the file reproduces the run's metrics.
    float64_rows = (row if row.score is None else row._replace(score=float(row.score)) for row in rows)
    write_csv_rows(path, ScoreRow._fields, float64_rows)


def read_scores(path: Path) -> list[ScoreRow]:
    """Read a scores file, or the CSV of `mmram predict` with a ``label`` column added.

    A scores file needs only the columns ``video``, ``label`` and ``score``.
    """
    rows = []
    validator = _RowValidator()
    for line, cells in read_csv_rows(path, ('label', 'score')):
        label = parse_label(cells['label'], path, line)
        try:
            row = _parse_row(cells if 'video' in cells else _convert_prediction(cells), label)
            validator.add_row(row, line)
        except InputError as error:
            raise InputError(f'{path}, line {line}: {error}') from None
        rows.append(row)
    if not rows:
        raise InputError(f'{path} has a header and no scores. Add a row for each face or video.')
    return rows


def _convert_prediction(cells: dict[str, str]) -> dict[str, str]:
    """Return a row of `mmram predict`'s CSV as one of a scores file, with ``suspicion`` as its score."""
    if not {'path', 'suspicion'} <= cells.keys():
        raise InputError(
            f"required column 'video' is missing (found: {', '.join(cells)}). "
            'Add it, or use the CSV of `mmram predict`, with path and suspicion.'
        )
    if cells.get('reason_code') == ReasonCode.NO_THRESHOLD:
        raise InputError(
            f'{cells["path"]!r} has no suspicion, since its model has no threshold. Run `mmram calibrate`.'
        )
    if cells.get('status') == 'pending':
        raise InputError(f'{cells["path"]!r} is pending, so the scan is unfinished. Run `mmram predict` again.')
    is_unreadable = cells.get('status') in ('unreadable', 'error')
    status = 'ok' if cells['suspicion'] else 'unreadable' if is_unreadable else 'no_face'
    return cells | {'video': cells['path'], 'score': cells['suspicion'], 'status': status}


def _parse_row(cells: dict[str, str], label: int) -> ScoreRow:
    dataset, video = cells.get('dataset', UNNAMED), cells['video']
    if not dataset or not video:
        raise InputError(f'the {"video" if dataset else "dataset"} is empty. Name it in every row.')
    frame, face = _parse_index(cells, 'frame'), _parse_index(cells, 'face')
    score = _parse_score(cells['score'])
    valid_statuses = UNSCORED_STATUSES if score is None else ('ok',)
    status = cells.get('status', '').lower() or valid_statuses[0]
    if status not in valid_statuses:
        raise InputError(
            f'the status is {status!r} and the score is {cells["score"]!r}. '
            'Write ok beside a score, and no_face or unreadable beside an empty one.'
        )
    protocol, method = cells.get('protocol', ''), cells.get('method', '')
    # Interning stores each name once, and not once per face.
    return ScoreRow(intern(dataset), intern(video), frame, face, label, score, *map(intern, (protocol, method, status)))


def _parse_index(cells: dict[str, str], column: str) -> int | None:
    text = cells.get(column)
    if not text:
        return None
    # pandas writes 3.0 in a column of integers that has gaps.
    digits = text.removesuffix('.0').removesuffix(',0')
    if not digits.isdecimal():
        raise InputError(f'the {column} is {text!r}. Write its number in plain digits, from 0 up.')
    return int(digits)


def _parse_score(text: str) -> float | None:
    if not text:
        return None
    try:
        score = float(text.replace(',', '.'))  # no score is in the thousands, so a comma is a decimal comma
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise InputError(f'the score is {text!r}. Write a finite number such as 0.93, or nothing if there is no face.')
    return score


class _RowValidator:
    """Rejects a row that duplicates or contradicts an earlier one."""

    def __init__(self) -> None:
        self.datasets: dict[str, tuple[int, ScoreRow]] = {}
        self.videos: dict[tuple[str, str], tuple[int, ScoreRow]] = {}
        self.faces: dict[tuple[str, str, int | None, int], int] = {}

    def add_row(self, row: ScoreRow, line: int) -> None:
        first_line, first_row = self.datasets.setdefault(row.dataset, (line, row))
        if row.protocol != first_row.protocol:
            raise InputError(
                f'{row.dataset!r} has the protocol {row.protocol!r} here and {first_row.protocol!r} on line '
                f'{first_line}. Give each protocol a distinct dataset name.'
            )
        first_line, first_row = self.videos.setdefault((row.dataset, row.video), (line, row))
        if (row.label, row.method) != (first_row.label, first_row.method):
            raise InputError(
                f'the video {row.video!r} has another {"label" if row.label != first_row.label else "method"} on line '
                f'{first_line}. Correct one; if these are two videos, name each by its full relative path.'
            )
        if (row.frame is None) != (first_row.frame is None):
            raise InputError(
                f'the video {row.video!r} has rows with and without a frame (see line {first_line}). '
                'Give it either one row, or a frame number in every row.'
            )
        first_line = self.faces.setdefault((row.dataset, row.video, row.frame, row.face or 0), line)
        if first_line != line:
            raise InputError(
                f'it repeats the video, frame and face of line {first_line} ({row.video!r}). '
                'Remove one, or tell them apart in the columns frame and face.'
            )
