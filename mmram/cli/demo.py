"""`mmram demo`."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

_FIGURE_CAPTIONS = {
    'disturbances.png': 'training samples',
    'recovery.png': "the decoder's reconstructions",
    'roc.png': 'the test, on real and disturbed views of another portrait',
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--work-dir', type=Path, default='work_dirs/demo', metavar='DIR', help='default: work_dirs/demo'
    )


def run(args: argparse.Namespace) -> None:
    from mmram.demo.pipeline import predict_demo_video, train_on_portraits
    from mmram.demo.portraits import FAKE_TIME_RANGE
    from mmram.evaluation import format_table
    from mmram.reporting.text import format_result

    directory = args.work_dir.expanduser()
    start, end = FAKE_TIME_RANGE
    print(f'The shipped detector, on a clip in which a swapped face appears from {start} s to {end} s:', flush=True)
    print(format_result(predict_demo_video(directory)))
    print(f'Open {directory / "report.html"} for its report.\n')

    print('Training in miniature. It sees one portrait, so it makes no usable detector:', flush=True)
    with redirect_stdout(sys.stderr):
        summaries = train_on_portraits(directory)
    print(format_table(summaries), end='\n\n')
    for name, caption in _FIGURE_CAPTIONS.items():
        print(f'{directory / name}: {caption}')
