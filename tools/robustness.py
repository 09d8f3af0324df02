"""Measure video AUC against JPEG quality, blur, downscaling, noise and H.264."""

import argparse
from pathlib import Path

from analysis.degradations import run_robustness_sweep

from mmram.cli import handle_cli_errors, import_modules
from mmram.cli.model_flags import add_model_flags
from mmram.detectors import load_detector
from mmram.evaluation.tables import render_tables
from mmram.visualization.plots import shorten_paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_flags(parser)
    parser.add_argument('stores', nargs='+', metavar='STORE')
    parser.add_argument(
        '--compare', nargs='+', action='extend', default=[], metavar='MODEL', help='further models, on the same faces'
    )
    parser.add_argument(
        '--out', type=Path, default='work_dirs/robustness', metavar='DIR', help='for the CSV and the plot'
    )
    parser.add_argument('--format', choices=('text', 'markdown', 'latex'), default='text')
    args = parser.parse_args()
    import_modules(args)
    models = list(dict.fromkeys([args.model, *args.compare]))
    scorers = [load_detector(model, args.device, args.engine).scorer for model in models]
    table = run_robustness_sweep(dict(zip(shorten_paths(models), scorers, strict=True)), args.stores, args.out)
    print(render_tables([table], [f'Wrote robustness.csv, .png and .pdf in {args.out}'], args.format))


if __name__ == '__main__':
    with handle_cli_errors():
        main()
