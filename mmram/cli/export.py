"""`mmram export`."""

import argparse
import sys
from contextlib import redirect_stdout

from mmram.cli import add_import_flag


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'checkpoint',
        metavar='CHECKPOINT',
        help='a .pth file from training, with its thresholds beside it, or a shipped detector',
    )
    parser.add_argument('--out', required=True, metavar='DIR', help='a new or empty directory')
    parser.add_argument('--onnx', action='store_true', help='also write model.onnx, with a dynamic batch')
    parser.add_argument(
        '--runtime', action='store_true', help='write the int8 graph, which runs without torch and offline'
    )
    parser.add_argument(
        '--training-hashes',
        action='store_true',
        help='keep the hashes of the training clips, for leak checks; anyone can then test if a clip was trained on',
    )
    add_import_flag(parser)


def run(args: argparse.Namespace) -> None:
    from mmram.apis import export

    with redirect_stdout(sys.stderr):
        directory = export(args.checkpoint, args.out, args.onnx, args.training_hashes, args.runtime)
    print(directory)
