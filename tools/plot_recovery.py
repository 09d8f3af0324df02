"""Draw how a checkpoint recovers disturbed faces (the paper's Figure 4)."""

import argparse
from pathlib import Path

from mmram.cli import handle_cli_errors
from mmram.cli.runner_flags import add_visualization_flags, read_training_config
from mmram.visualization.paper_figures import save_recovery_figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_visualization_flags(parser, 'recovery.png')
    parser.add_argument('checkpoint', type=Path, metavar='CHECKPOINT')
    args = parser.parse_args()
    save_recovery_figure(read_training_config(args), args.checkpoint, args.out, args.faces, args.seed)
    print(args.out)


if __name__ == '__main__':
    with handle_cli_errors():
        main()
