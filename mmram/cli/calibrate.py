"""`mmram calibrate`."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mmram.cli.model_flags import add_face_detection_flags, add_model_flags

if TYPE_CHECKING:
    from mmram.inference.calibration_update import ThresholdSummary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_flags(parser)
    add = parser.add_argument
    add(
        'sources',
        nargs='+',
        metavar='SOURCE',
        help='real media that the model was not trained on: directories or stores',
    )
    add_face_detection_flags(parser)
    add('--fpr', type=float, help='the highest fraction of real inputs to flag (default: 0.01)')
    add('--confidence', type=float, help='the probability that --fpr holds (default: 0.95)')
    add('--append', action='store_true', help='add to the stored samples, and keep their --fpr and --confidence')


def run(args: argparse.Namespace) -> None:
    from mmram.apis import calibrate

    inference_arguments = args.device, args.engine, args.detector, args.cropped
    print_thresholds(
        calibrate(args.model, args.sources, args.fpr, args.confidence, *inference_arguments, append=args.append)
    )


def print_thresholds(thresholds: Mapping[str, ThresholdSummary]) -> None:
    for name, summary in thresholds.items():
        media_type, _, condition = name.partition(' ')
        print(
            f'{f"{media_type}s {condition}".strip()}: {summary.samples:,} samples. With {100 * summary.confidence:g}% '
            f'confidence, the thresholds flag at most {100 * summary.fpr:g}% of real {media_type}s like them.'
        )
        for output_name, threshold in summary.output_thresholds.items():
            previous = summary.previous_thresholds.get(output_name)
            print(
                f'  {output_name}: threshold {threshold:.4f}' + ('' if previous is None else f' (was {previous:.4f})')
            )
