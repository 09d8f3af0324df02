"""The flags that select a dataset and its clips."""

import argparse
from pathlib import Path

from mmram.benchmarks import LAYOUTS, Request
from mmram.benchmarks.listing import CLASSES, SPLITS
from mmram.benchmarks.protocols import QUALITIES


def add_layout_flags(parser: argparse.ArgumentParser) -> None:
    # LAYOUT has no fixed choices, because --import may add to them.
    parser.add_argument('layout', metavar='LAYOUT', help=f'the dataset layout: {", ".join(LAYOUTS)}')
    parser.add_argument('root', metavar='ROOT', type=Path, help='the directory of the dataset; for csv, the file')
    group = parser.add_argument_group('clip selection')
    group.add_argument(
        '--split',
        choices=(*SPLITS, 'all'),
        help="the split to take (default: a benchmark's test set, or all of your own data); "
        'clips that have no split are marked with it',
    )
    group.add_argument(
        '--label', choices=CLASSES, help='keep this class only; it also labels a directory without real/ and fake/'
    )
    group.add_argument(
        '--quality', choices=QUALITIES, help='ffpp, dfd: the compression (default: c23, or the only one)'
    )
    group.add_argument(
        '--methods',
        nargs='+',
        metavar='NAME',
        help="ffpp, dff: the fakes to take (default: all but FF++'s FaceShifter)",
    )
    group.add_argument('--subset', type=Path, metavar='FILE', help="dfdc: LipForensics' list of 3,215 test videos")
    group.add_argument('--set', metavar='NAME', help='deepfakebench: the name of a JSON file, such as Celeb-DF-v2')
    group.add_argument(
        '--metadata', type=Path, metavar='DIR', help='ffpp, deepfakebench: the JSON directory, if not in ROOT'
    )


def build_layout_request(args: argparse.Namespace) -> Request:
    return Request(
        root=args.root,
        split=args.split,
        label=CLASSES.index(args.label) if args.label else None,
        quality=args.quality,
        methods=tuple(args.methods) if args.methods else None,
        metadata=args.metadata,
        subset=args.subset,
        set=args.set,
    )
