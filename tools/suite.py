"""Score detectors on the sample suite: each set and the mean, with intervals and paired differences from the first."""

import argparse
from pathlib import Path

from corpus.datasets import DATASET_NAMES, prepare_suite
from corpus.trivial_baseline import compute_trivial_scores

from mmram.cli import add_import_flag, handle_cli_errors, import_modules
from mmram.cli.model_flags import MODEL_HELP, add_engine_flags
from mmram.detectors import load_detector
from mmram.evaluation import group_scores_by_dataset, read_scores, write_scores
from mmram.evaluation.leaderboard import compute_leaderboard, format_intervals
from mmram.evaluation.store_scores import build_score_rows
from mmram.inference.tracking.stored_faces import score_store
from mmram.store import FaceStore, open_stores

TRIVIAL = 'trivial'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add('corpus', type=Path, metavar='CORPUS', help=f'the directory that holds {", ".join(DATASET_NAMES)}')
    add(
        'models', nargs='+', metavar='MODEL', help=f'{MODEL_HELP}; or {TRIVIAL}, which sees size, framing and sharpness'
    )
    add('--work-dir', type=Path, default='work_dirs/suite', metavar='DIR', help='for the stores and the score files')
    add('--quick', action='store_true', help='3 frames a video in place of 32, and a third of the three large sets')
    add('--format', choices=('text', 'markdown', 'latex'), default='text')
    add_engine_flags(parser)
    add_import_flag(parser)
    args = parser.parse_args()
    import_modules(args)
    directory = args.work_dir / ('quick' if args.quick else 'whole')
    stores = open_stores(prepare_suite(args.corpus, directory, *((3, 3) if args.quick else (32, 1))))
    runs = {
        model: [group_scores_by_dataset(read_scores(_get_score_file(model, stores, directory, args)))]
        for model in args.models
    }
    print(format_intervals(compute_leaderboard(runs), args.format))


def _get_score_file(model: str, stores: list[FaceStore], directory: Path, args: argparse.Namespace) -> Path:
    """Return the path of the model's score file, which is cached by model identity and engine."""
    if model == TRIVIAL:
        write_scores(
            path := directory / f'{TRIVIAL}.csv',
            build_score_rows(stores, [compute_trivial_scores(store) for store in stores]),
        )
        return path
    detector = load_detector(model, args.device, args.engine)
    if not (path := directory / f'{detector.identity[:16]}-{args.engine or args.device or "default"}.csv').exists():
        write_scores(path, build_score_rows(stores, [score_store(detector.scorer, store) for store in stores]))
    return path


if __name__ == '__main__':
    with handle_cli_errors():
        main()
