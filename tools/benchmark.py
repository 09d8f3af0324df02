"""Measure each stage against a naive baseline."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
from speed.data import measure_pairs, measure_prepare
from speed.model import measure_scoring, measure_training
from speed.scoring import measure_detector

from mmram.cli import handle_cli_errors, make_int_parser
from mmram.cli.runner_flags import add_config_flags, read_training_config
from mmram.errors import InputError
from mmram.utils.device import get_cpu_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_config_flags(parser)
    parser.add_argument('--videos', type=Path, metavar='DIR', help='a directory of videos, for the stage prepare')
    parser.add_argument(
        '--stages', nargs='+', choices=('prepare', 'pairs', 'train', 'score', 'detector'), help='default: all'
    )
    parser.add_argument('--steps', type=make_int_parser(1), default=100, help='training steps to time (default: 100)')
    parser.add_argument('--model', help='for the stage detector (default: the shipped one)')
    args = parser.parse_args()
    cfg = read_training_config(args)
    stages = {'prepare': lambda: measure_prepare(args.videos)} if args.videos else {}
    stages['train'] = lambda: measure_training(cfg, args.steps)
    stages['score'] = lambda: measure_scoring(cfg, max(args.steps // 4, 1))
    stages['detector'] = lambda: measure_detector(args.model, 2 * args.steps)
    stages['pairs'] = lambda: measure_pairs(cfg, 4 * args.steps)
    if not stages.keys() >= set(args.stages or ()):
        raise InputError('The stage prepare needs --videos DIR.')

    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else 'no GPU'
    print(f'{get_cpu_count()} cores, {gpu}, torch {torch.__version__}')
    for stage in args.stages or stages:
        with redirect_stdout(sys.stderr):
            metrics = stages[stage]()
        for name, value in metrics.items():
            print(f'{name:<44}{value:>10.2f}', flush=True)


if __name__ == '__main__':
    with handle_cli_errors():
        main()
