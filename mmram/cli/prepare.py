"""The `mmram prepare` command."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from mmram.benchmarks import FAKE, REAL, Listing, get_expected_counts, read_layout
from mmram.cli import add_import_flag, add_shard_flag, make_int_parser
from mmram.cli.layout_flags import add_layout_flags, build_layout_request
from mmram.errors import InputError
from mmram.utils.fileio import escape_control_characters

if TYPE_CHECKING:
    from mmram.store.prepare import PrepareResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_layout_flags(parser)
    add_argument = parser.add_argument
    add_argument('--out', type=Path, metavar='STORE', help='the directory of the store; an unfinished store is resumed')
    add_argument(
        '--frames',
        type=make_int_parser(1),
        metavar='N',
        help='frames per video (default: 10 with --split train, else 32)',
    )
    add_argument('--cropped', action='store_true', help='each image is a final face crop already')
    add_argument('--detector', choices=('retinaface', 'hog'), default='retinaface', help='hog needs no model file')
    add_argument('--workers', type=make_int_parser(1), metavar='N', help='default: one for each core')
    add_argument('--device', choices=('cpu', 'cuda'), help='where RetinaFace runs (default: cpu)')
    add_shard_flag(parser, 'prepare')
    add_import_flag(parser, 'layout')
    add_argument('--dry-run', action='store_true', help='list and count, and decode nothing')
    add_argument('--json', action='store_true', help='print one JSON object')


def run(args: argparse.Namespace) -> None:
    if args.out is None and not args.dry_run:
        raise InputError('Name the store with --out STORE, or only count the clips with --dry-run.')
    listing = read_layout(args.layout, build_layout_request(args))
    for note in listing.notes:
        print(f'note: {escape_control_characters(note)}', file=sys.stderr)
    report = _summarize_listing(listing)
    if not args.dry_run:
        from mmram.media.frames import TEST_FRAME_COUNT, TRAIN_FRAME_COUNT
        from mmram.store.prepare import prepare_store

        result = prepare_store(
            listing,
            args.out,
            frames=args.frames or (TRAIN_FRAME_COUNT if args.split == 'train' else TEST_FRAME_COUNT),
            detector=args.detector,
            cropped=args.cropped,
            workers=args.workers,
            shard=args.shard,
            device=args.device,
        )
        report |= _summarize_outcomes(result)
    print(json.dumps(report) if args.json else _format_report(report))


def _count_by_class(labels: list[int]) -> dict[str, int]:
    counts = Counter(labels)
    return {'real': counts[REAL], 'fake': counts[FAKE]}


def _summarize_listing(listing: Listing) -> dict[str, Any]:
    expected = get_expected_counts(listing.protocol)
    return {
        'dataset': listing.dataset,
        'protocol': listing.protocol,
        **_count_by_class([clip.label for clip in listing.clips]),
        'expected': expected._asdict() if expected else None,
    }


def _summarize_outcomes(result: PrepareResult) -> dict[str, Any]:
    return {
        **{
            outcome: _count_by_class([clip.label for clip in result.clips if clip.outcome == outcome])
            for outcome in ('ok', 'no_face', 'unreadable')
        },
        'faces': result.face_count,
        'failed': [
            {'status': clip.outcome, 'video': clip.name, 'reason': clip.reason}
            for clip in result.clips
            if clip.outcome != 'ok'
        ],
        'damaged': [
            {'video': clip.name, 'reason': clip.reason} for clip in result.clips if clip.outcome == 'ok' and clip.reason
        ],
    }


def _format_report(report: dict[str, Any]) -> str:
    lines = [': '.join(filter(None, clip.values())) for clip in report.get('failed', [])]
    lines += [f'partly corrupt, but used: {clip["video"]}: {clip["reason"]}' for clip in report.get('damaged', [])]
    columns = {'found': report} | {
        name: report[name] for name in ('expected', 'ok', 'no_face', 'unreadable') if report.get(name)
    }
    lines.append(f'{report["dataset"]} ({report["protocol"]})' if report['protocol'] else report['dataset'])
    rows = [[label, *(counts[label] for counts in columns.values())] for label in ('real', 'fake')]
    lines += tabulate(rows, ['', *columns], 'plain', intfmt=',').splitlines()
    if report['expected'] and any(report[label] != count for label, count in report['expected'].items()):
        lines.append('This is not the complete official set: results on it are marked as partial.')
    if 'faces' in report:
        lines.append(f'{report["faces"]:,} faces are stored.')
    return '\n'.join(map(escape_control_characters, lines))
