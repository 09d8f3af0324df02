"""Check a GPU's `prepare`, scores, verdicts and training against the CPU, time them, and fill in the docs' table."""

import argparse
import re
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import torch
from speed.device_parity import compare_prepare, compare_scoring, compare_training, compare_verdicts
from speed.model import measure_training

from mmram.apis import load_config
from mmram.cli import handle_cli_errors, make_int_parser
from mmram.demo.pipeline import create_portrait_store
from mmram.demo.portraits import load_portraits, write_demo_video
from mmram.errors import InputError
from mmram.evaluation.tables import Table, render_tables
from mmram.media.sources import VIDEO_SUFFIXES, find_media
from mmram.utils.device import describe_device, select_device
from mmram.utils.fileio import read_text, write_text

_TABLE_PATTERN = re.compile(r'(?<=<!-- GPU table -->\n).*(?=\n<!-- end of the GPU table -->)', re.DOTALL)
_TOLERANCES = {'that differ': 0, 'largest difference': 1e-3, 'in float32': 0.01, 'in half precision': 0.1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('--videos', type=Path, metavar='DIR', help='to prepare and score (default: a clip of the portraits)')
    add('--config', default='rae_vitb_ffpp', help='to train (default: rae_vitb_ffpp)')
    add('--model', help='to score with (default: the shipped detector)')
    add('--steps', type=make_int_parser(1), default=40, help='training steps to time (default: 40)')
    add('--device', choices=('cuda', 'cpu'), default='cuda', help='cpu only smoke-tests this script')
    add('--page', type=Path, default=Path(__file__).parents[1] / 'docs/performance.md', help='holds the table')
    args = parser.parse_args()
    device = select_device(args.device)
    with tempfile.TemporaryDirectory() as directory, redirect_stdout(sys.stderr):
        metrics = _run_checks(args, Path(directory), device)
    rows = [['Check', 'Measured'], *([name, f'{value:.4g}'] for name, value in metrics.items())]
    print(
        table := render_tables(
            [Table(f'On {describe_device(device)}, torch {torch.__version__}', rows, 1)], [], 'markdown'
        )
    )
    if device == 'cuda' or args.page != parser.get_default('page'):
        write_text(args.page, _TABLE_PATTERN.sub(lambda _: table, read_text(args.page)))
    if failed := [
        name
        for name in metrics
        for substring, tolerance in _TOLERANCES.items()
        if substring in name and not metrics[name] <= tolerance
    ]:
        raise InputError(f'The device does not agree with the CPU: {"; ".join(failed)}.')


def _run_checks(args: argparse.Namespace, directory: Path, device: str) -> dict[str, float]:
    if not args.videos:
        write_demo_video(directory / 'portraits.mp4')
    videos = list(find_media(args.videos or directory, VIDEO_SUFFIXES))
    metrics, store = compare_prepare(videos, directory, device)
    metrics |= compare_verdicts(args.model, videos, device)
    metrics |= compare_scoring(args.model, store, device, count=32 * args.steps)
    stores = [str(create_portrait_store(face, directory / name)) for name, face in load_portraits().items()]
    cfg = load_config(args.config, {'train_dataloader.dataset.stores': stores})
    metrics |= compare_training(cfg, device)
    return metrics | {f'training: {name}': value for name, value in measure_training(cfg, args.steps).items()}


if __name__ == '__main__':
    with handle_cli_errors():
        main()
