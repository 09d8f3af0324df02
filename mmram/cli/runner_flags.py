"""The flags that `train` and `test` share with mmpretrain's scripts."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmram.cli import add_import_flag, import_modules, make_int_parser
from mmram.errors import InputError

if TYPE_CHECKING:
    from mmengine.config import Config


def add_config_flags(parser: argparse.ArgumentParser, nargs: Any = None) -> None:
    parser.add_argument('config', nargs=nargs, metavar='CONFIG', help='a config file, or the name of a built-in one')
    add_import_flag(parser, 'modules')
    parser.add_argument('--data', nargs='+', action='extend', metavar='STORE', help="replaces the config's stores")
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action='extend',
        type=_parse_override,
        default=[],
        metavar='KEY=VALUE',
        help='overrides values of the config, as in model.alpha=0.2',
    )


def add_runner_flags(parser: argparse.ArgumentParser, config_nargs: str | None = None) -> None:
    add_config_flags(parser, config_nargs)
    add = parser.add_argument
    add('--work-dir', metavar='DIR', help='for logs and results (default: work_dirs/CONFIG)')
    add('--amp', action='store_true', help='use mixed precision')
    add('--no-pin-memory', action='store_true', help='do not pin batches')
    add('--launcher', choices=('none', 'pytorch', 'slurm', 'mpi'), default='none', help='for several processes')
    add('--local_rank', '--local-rank', type=int, default=0, help=argparse.SUPPRESS)


def read_config(args: argparse.Namespace, overrides: dict[str, Any] | None = None) -> Config:
    """Return the config with ``overrides`` applied, and then --cfg-options."""
    from mmengine.config import DictAction

    from mmram.apis import load_config

    parsed = argparse.Namespace()
    DictAction([], 'options')(None, parsed, args.cfg_options)
    return load_config(args.config, (overrides or {}) | parsed.options)


def get_runner_options(args: argparse.Namespace, loader_key: str) -> dict[str, Any]:
    """Return the config overrides for the runner flags. ``loader_key`` names the affected data loader."""
    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    options: dict[str, Any] = {'launcher': args.launcher}
    if args.work_dir:
        options['work_dir'] = args.work_dir
    if args.no_pin_memory:
        options[f'{loader_key}.pin_memory'] = False
    return options


def _parse_override(text: str) -> str:
    if '=' not in text:
        raise argparse.ArgumentTypeError(f'write KEY=VALUE, not {text!r}')
    return text


def add_visualization_flags(parser: argparse.ArgumentParser, default_output: str) -> None:
    """Add the flags of the tools that draw a config's training samples."""
    add_config_flags(parser)
    parser.add_argument('--out', type=Path, default=default_output, metavar='PNG', help=f'default: {default_output}')
    parser.add_argument('--faces', type=make_int_parser(1), default=6, metavar='N', help='default: 6')
    parser.add_argument('--seed', type=make_int_parser(0), default=0, help='for other disturbances')


def add_training_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        '--weights',
        nargs='+',
        type=float,
        metavar='W',
        help="each --data store's sampling weight (default: its face count)",
    )
    add(
        '--from', dest='start', metavar='MODEL', help='start from general, a checkpoint, an export or hf-hub:OWNER/NAME'
    )


def get_weighted_stores(args: argparse.Namespace) -> list | None:
    """Return the --data stores, each with its --weights value if those are given."""
    if not args.weights:
        return args.data
    if len(args.weights) != len(args.data or ()):
        raise InputError('--weights takes one number for each store after --data.')
    return [{'path': path, 'weight': weight} for path, weight in zip(args.data, args.weights, strict=True)]


def read_training_config(args: argparse.Namespace) -> Config:
    import_modules(args)
    return read_config(args, {'train_dataloader.dataset.stores': args.data} if args.data else {})
