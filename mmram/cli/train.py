"""`mmram train`."""

import argparse
import sys
from contextlib import redirect_stdout

from mmram.cli.runner_flags import (
    add_runner_flags,
    add_training_flags,
    get_runner_options,
    get_weighted_stores,
    read_config,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_runner_flags(parser)
    add = parser.add_argument
    add_training_flags(parser)
    add(
        '--val-data',
        nargs='+',
        default=(),
        metavar='STORE',
        help='held-out clips to validate on, with or without fakes',
    )
    add(
        '--resume', nargs='?', const='auto', metavar='CHECKPOINT', help="continue (default: from the work dir's newest)"
    )
    add('--no-validate', action='store_true', help='skip validation')
    add('--auto-scale-lr', action='store_true', help='scale the learning rate with the batch size')
    add('--no-persistent-workers', action='store_true', help="shut down the loader's workers after each validation")


def run(args: argparse.Namespace) -> None:
    from mmengine.dist import is_main_process

    from mmram.apis import train

    stores = get_weighted_stores(args)
    options = get_runner_options(args, 'train_dataloader')
    if args.resume:
        options |= {'resume': True, 'load_from': None if args.resume == 'auto' else args.resume}
    if args.no_validate:
        options |= dict.fromkeys(('val_cfg', 'val_dataloader', 'val_evaluator'))
    if args.auto_scale_lr:
        options['auto_scale_lr.enable'] = True
    if args.no_persistent_workers:
        options['train_dataloader.persistent_workers'] = False
    cfg = read_config(args, options)
    if args.amp:
        wrapper = cfg.optim_wrapper
        if not wrapper.get('type', '').endswith('SAMOptimWrapper'):
            wrapper.update(type='mmram.SAMOptimWrapper', rho=0)
        if wrapper.get('dtype', 'float32') == 'float32':
            wrapper.dtype = 'auto'
    with redirect_stdout(sys.stderr):  # mmengine logs to standard output
        checkpoint = train(cfg, stores, () if args.no_validate else args.val_data, args.start)
    if is_main_process():
        print(checkpoint)
