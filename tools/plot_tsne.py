"""Draw a t-SNE of a store's features, coloured by method (the paper's Figure 5)."""

import argparse
from pathlib import Path

from analysis.tsne import save_tsne_figure

from mmram.cli import handle_cli_errors, import_modules, make_int_parser
from mmram.cli.model_flags import add_model_flags


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_flags(parser)
    parser.add_argument('store', type=Path, metavar='STORE')
    parser.add_argument('--out', type=Path, default='tsne.png', metavar='FILE', help='default: tsne.png')
    parser.add_argument(
        '--faces', type=make_int_parser(1), default=500, metavar='N', help='for each method (default: 500)'
    )
    args = parser.parse_args()
    import_modules(args)
    save_tsne_figure(args.model, args.store, args.out, args.faces, args.device)
    print(args.out)


if __name__ == '__main__':
    with handle_cli_errors():
        main()
