"""Rebuild a shipped detector from a corpus directory: prepare the data, train, pack and calibrate."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from detector_build.data import DataBuilder
from detector_build.manifest import Manifest
from detector_build.pipeline import build_detector

from mmram.cli import handle_cli_errors
from mmram.cli.calibrate import print_thresholds
from mmram.cli.runner_flags import add_config_flags, read_config
from mmram.detectors.loading import open_saved_model

DEFAULT_MANIFEST = Path(__file__).with_name('detector_build') / 'general.toml'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_config_flags(parser)
    add = parser.add_argument
    add('--corpus', type=Path, required=True, metavar='DIR', help="has a subdirectory for each of the manifest's sets")
    add('--out', type=Path, required=True, metavar='DIR', help='such as mmram/detectors/shipped/general')
    add('--manifest', type=Path, default=DEFAULT_MANIFEST, metavar='TOML', help='default: that of general')
    add('--from', dest='start', metavar='MODEL', help='keep its adapters and patch head, instead of training them')
    add('--leave-out', type=int, metavar='FOLD', help='train without the sets of this fold, in order to test on them')
    add('--work-dir', metavar='DIR', help='finished steps there are not repeated (default: work_dirs/CONFIG)')
    args = parser.parse_args()
    if args.data:
        parser.error('the manifest names the training data; use --manifest instead of --data')
    cfg = read_config(args, {'work_dir': args.work_dir} if args.work_dir else {})
    if 'probes' not in cfg:
        parser.error(f'{args.config} has no `probes` section; start from rae_general_experts')
    data_directory = Path(cfg.work_dir, 'data')
    if args.leave_out is not None:  # folds share the face stores, and not the checkpoints
        cfg.work_dir = str(Path(cfg.work_dir, f'fold-{args.leave_out}'))
    trained_hashes = set(open_saved_model(args.start).description.trained_on if args.start else ())
    builder = DataBuilder(Manifest.read(args.manifest), args.corpus, data_directory, args.leave_out, trained_hashes)
    with redirect_stdout(sys.stderr):
        calibration_sources = list(builder.prepare_calibration_sources())
        thresholds = build_detector(cfg, builder.prepare_training_data(), calibration_sources, args.out, args.start)
    print_thresholds(thresholds)


if __name__ == '__main__':
    with handle_cli_errors():
        main()
