"""`mmram test`."""

import argparse
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path

from mmram.cli.model_flags import add_engine_flags
from mmram.cli.runner_flags import add_runner_flags, get_runner_options, read_config
from mmram.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runner_flags(parser, config_nargs='?')
    parser.add_argument(
        'model', metavar='MODEL', help="the config's checkpoint; without a config, any model of predict"
    )
    add_engine_flags(parser)
    parser.add_argument('--out', type=Path, metavar='FILE', help='also save a copy of the results here')
    parser.add_argument('--out-item', choices=('pred', 'metrics'), help='the scores (.csv) or the metrics (.json)')


def run(args: argparse.Namespace) -> None:
    from mmram.evaluation import format_table
    from mmram.utils.fileio import atomic_write

    copy_source = _select_output_file(args.out, args.out_item)
    with redirect_stdout(sys.stderr):  # mmengine logs to standard output
        work_dir, summaries = _test_with_config(args) if args.config else _test_without_config(args)
    if not summaries:  # not the first rank
        return
    print(format_table(summaries, 'text'))
    print(f'Wrote scores.csv and metrics.json in {work_dir}', file=sys.stderr)
    if copy_source:
        with atomic_write(args.out) as temporary_path:
            shutil.copyfile(Path(work_dir, copy_source), temporary_path)


def _test_with_config(args: argparse.Namespace) -> tuple[str, dict]:
    from mmram.apis import test

    if args.device or args.engine:
        raise InputError('--device and --engine are for a model without a config. Omit them or the config.')
    cfg = read_config(args, get_runner_options(args, 'test_dataloader') | ({'test_cfg.fp16': True} if args.amp else {}))
    return cfg.work_dir, test(cfg, args.model, args.data)


def _test_without_config(args: argparse.Namespace) -> tuple[str, dict]:
    from mmram.apis import test_detector

    if args.model.endswith('.py') or args.amp or args.cfg_options or args.launcher != 'none':
        raise InputError('Name a config and its checkpoint. A model alone takes no --amp, --cfg-options or --launcher.')
    if not args.data:
        raise InputError('Name the stores with --data STORE, or a config before the checkpoint.')
    work_dir = args.work_dir or str(Path('work_dirs', Path(args.model).stem.replace(':', '-')))
    return work_dir, test_detector(args.model, args.data, work_dir, args.device, args.engine)


def _select_output_file(out: Path | None, item: str | None) -> str | None:
    """Return the name of the result file that --out copies, or None without --out."""
    if out is None and item is None:
        return None
    suffix = out.suffix.lower() if out else ''
    if (item, suffix) in ((None, '.csv'), ('pred', '.csv')):
        return 'scores.csv'
    if (item, suffix) in ((None, '.json'), ('metrics', '.json')):
        return 'metrics.json'
    raise InputError('--out takes a .csv file for the scores (--out-item pred), or a .json file for the metrics.')
