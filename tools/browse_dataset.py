"""Draw training samples: the real view, the disturbed view, the mask and the target, side by side."""

import argparse

from mmram.cli import handle_cli_errors
from mmram.cli.runner_flags import add_visualization_flags, read_training_config
from mmram.media.images import write_png
from mmram.visualization.panels import draw_disturbance_panel
from mmram.visualization.paper_figures import sample_training_examples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_visualization_flags(parser, 'disturbances.png')
    args = parser.parse_args()
    write_png(
        args.out, draw_disturbance_panel(sample_training_examples(read_training_config(args), args.faces, args.seed))
    )
    print(args.out)


if __name__ == '__main__':
    with handle_cli_errors():
        main()
