"""The HTML report: one page that needs no other file, no script and no network."""

import bisect
import hashlib
import json
import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, Self

from mmram import __version__
from mmram.errors import InputError
from mmram.reporting import text
from mmram.reporting.images import ReportImages
from mmram.reporting.results import Result
from mmram.utils.fileio import atomic_write, copy_to_backup

REPORT_FILE = 'report.html'
SHARD_HINT = 'Give each shard its own, or scan with --out DIR and combine the shards with `mmram report DIR`.'
_FROM_JOURNAL = 'journal'
MAX_DETAILED_RESULTS = 20  # the others get only a row in the file list
_TICK_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)  # seconds
_MAX_TICK_INTERVALS, _TIMELINE_BINS = 4, 200
# In the file list, inputs without a verdict precede those that were not flagged.
_LIST_ORDER = 'fake declared pending error unreadable ok partial no_face not_flagged unsupported'.split()  # noqa: SIM905
_Rank = tuple[int, float]


class HtmlReport:
    """Collects results, and renders them as HTML.

    Only the most suspicious results stay in memory. The rows of the file list are buffered in a temporary file.
    """

    def __init__(self, has_journal: bool = False, shard: tuple[int, int] = (0, 1)) -> None:
        self._has_journal, self._shard = has_journal, shard
        self._digest = hashlib.sha256()  # of the results, so that a later report can tell whether it has the same
        self._detailed: list[tuple[_Rank, int, Result, ReportImages]] = []
        self._rows, self._index = tempfile.TemporaryFile(), list[tuple[_Rank, int]]()  # noqa: SIM115
        self._counts: Counter[str] = Counter()
        self._models: dict[str, None] = {}
        self.has_row_thumbnails = False  # adds about 5 kB to each row, so it is for a selection that is reviewed
        self.summary = ''  # a paragraph below the counts
        self._expected_false_positives = 0.0  # if every input were real

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._rows.close()

    def needs_images(self, result: Result) -> bool:
        """Return whether this result would be among the detailed ones if it were added now."""
        return len(self._detailed) < MAX_DETAILED_RESULTS or _get_rank(result) < self._detailed[-1][0]

    def add(self, result: Result, images: ReportImages, listed: bool = True) -> None:
        """Count a result, and show it if it is ``listed``."""
        self._counts[text.get_outcome(result)] += 1
        self._models[result['model']] = None
        self._digest.update(json.dumps([result['path'], result['sha256'], result['model'], result['verdict']]).encode())
        self._expected_false_positives += result['calibration']['fpr'] if result['calibration'] else 0
        if not listed:
            return
        outcome, offset = text.get_outcome(result), self._rows.tell()
        self._index.append(((_LIST_ORDER.index(outcome), (rank := _get_rank(result))[1]), offset))
        row = [offset, result['path'], outcome, result['suspicion'], text.summarize_result(result), result['notes']]
        thumbnail = next(iter(images.thumbnails.values()), None) if self.has_row_thumbnails else None
        self._rows.write(json.dumps([*row, thumbnail]).encode() + b'\n')
        bisect.insort(self._detailed, (rank, offset, result, images), key=lambda entry: entry[:2])
        del self._detailed[MAX_DETAILED_RESULTS:]

    def render_html(self) -> Iterator[str]:
        from jinja2 import Environment, PackageLoader, StrictUndefined

        environment = Environment(loader=PackageLoader(__package__, ''), autoescape=True, undefined=StrictUndefined)
        environment.filters.update(timestamp=text.format_timestamp, percent=lambda fraction: f'{100 * fraction:.4g}%')
        template = environment.get_template(
            REPORT_FILE,
            globals={
                'text': text,
                'compute_ticks': _compute_ticks,
                'compute_timeline_points': _compute_timeline_points,
            },
        )
        return template.generate(
            entries=[entry[1:] for entry in self._detailed if self._counts.total() == 1 or _has_details(entry[2])],
            groups=groupby(self._read_sorted_rows(), key=itemgetter(2)),
            counts={outcome: self._counts[outcome] for outcome in _LIST_ORDER if self._counts[outcome]},
            listed_counts=Counter(_LIST_ORDER[rank[0]] for rank, _ in self._index),
            summary=self.summary,
            expected_false_positives=self._expected_false_positives,
            models=list(filter(None, self._models)),
            fingerprint=_FROM_JOURNAL if self._has_journal else self._digest.hexdigest(),
            shard=self._shard,
            version=__version__,
            date=datetime.now().astimezone(),
        )

    def write(self, path: Path) -> Path | None:
        """Return the backup of the earlier file, which is made unless a journal or this report has its results."""
        with atomic_write(path) as temporary_path:
            with temporary_path.open('w', encoding='utf-8', errors='replace') as file:
                file.writelines(self.render_html())
            if path.is_file() and _read_metadata(path).get('results') not in (_FROM_JOURNAL, self._digest.hexdigest()):
                return copy_to_backup(path)
        return None

    def _read_sorted_rows(self) -> Iterator[list[Any]]:
        for _, offset in sorted(self._index):
            self._rows.seek(offset)
            yield json.loads(self._rows.readline())


def check_report_shard(path: Path, shard: tuple[int, int]) -> None:
    """Raise `InputError` if a sharded run would replace a report that covers other inputs."""
    if shard[1] > 1 and path.is_file() and _read_metadata(path).get('shard') != (name := f'{shard[0]}/{shard[1]}'):
        raise InputError(f'--report: {path} is not the report of shard {name}. {SHARD_HINT}')


def _read_metadata(path: Path) -> dict[str, str]:
    with path.open(encoding='utf-8', errors='replace') as file:
        return dict(re.findall(r'<meta name="mmram-(\w+)" content="([^"]*)">', file.read(1000)))


def _get_rank(result: Result) -> _Rank:
    """Return the sort key that selects the detailed results. Suspicions and raw scores are in separate tiers."""
    outcome = text.get_outcome(result)
    tier = 0 if outcome == 'fake' else 1 if outcome == 'declared' else 2 if result['verdict'] else 3
    return tier, -(result['suspicion'] or result['score'] or 0)


def _has_details(result: Result) -> bool:
    """Return whether a section of its own would show more than the input's row."""
    return bool(result['people']) or text.get_outcome(result) == 'declared'


def _compute_ticks(duration: float) -> list[float]:
    """Return the tick positions of a timeline, in seconds."""
    step = next(
        (step for step in _TICK_STEPS if duration / step <= _MAX_TICK_INTERVALS), duration / _MAX_TICK_INTERVALS
    )
    return [round(step * number, 1) for number in range(math.floor(duration / step) + 1)]


def _compute_timeline_points(result: Result, person: int) -> list[tuple[float, float]]:
    """Return a person's (time, score) points, keeping the highest score in each of `_TIMELINE_BINS` time bins."""
    frames = [*(result['frames'] or ()), *(result['closer_frames'] or ())]
    points = [
        (face['score'], frame['time'] or 0)
        for frame in frames
        for face in frame['faces']
        if face['person'] == person and face['score'] is not None
    ]
    return sorted(
        {
            int(_TIMELINE_BINS * time / (result['duration'] or 1)): (time, score) for score, time in sorted(points)
        }.values()
    )
