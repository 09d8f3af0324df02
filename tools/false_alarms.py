"""Measure a calibrated detector's false-positive rate, by leave-one-source-out or by group."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from mmram.cli import handle_cli_errors, import_modules
from mmram.cli.model_flags import add_model_flags
from mmram.detectors import Detector, load_detector
from mmram.detectors.calibration_file import NullDistribution
from mmram.errors import InputError
from mmram.evaluation.tables import Table, render_tables
from mmram.face_detection.face_detector import FaceDetector
from mmram.inference.calibration import create_thread_pools, track_source
from mmram.inference.calibration_sources import open_calibration_source
from mmram.inference.postprocessing.decisions import decide_verdict
from mmram.inference.postprocessing.operating_point import MissingThreshold, OperatingPoint, select_decision_rule
from mmram.inference.postprocessing.threshold_selection import compute_min_sample_count
from mmram.inference.reasons import format_reason
from mmram.utils.csv_io import read_csv_rows

_FACE_SIZE_BINS = (48, 64, 96, 128, 192)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_flags(parser)
    add = parser.add_argument
    add('--fpr', type=float, help="default: the calibration's")
    add(
        '--photos',
        type=Path,
        metavar='SOURCE',
        help='in place of the sources, these real photos by the size of the face',
    )
    add('--groups', type=Path, metavar='CSV', help="and by each further column of this table, whose 'file' names them")
    add('--format', choices=('text', 'markdown', 'latex'), default='text')
    args = parser.parse_args()
    import_modules(args)
    detector = load_detector(args.model, args.device, args.engine)
    if args.photos:
        print(render_tables([_measure_by_group(detector, args.photos, args.groups, args.fpr)], [], args.format))
        return
    tables, notes = [], []
    for distribution in detector.load_calibration().null_distributions:
        remaining_count = distribution.samples - max(map(len, distribution.statistics.values()))
        if remaining_count >= compute_min_sample_count(args.fpr or distribution.fpr, distribution.confidence):
            tables.append(_measure_leave_one_out(distribution, args.fpr))
        else:
            notes.append(f'{_format_title(distribution)}: too few samples remain when a source is left out.')
    print(render_tables(tables, notes if tables or notes else ['The model is not calibrated.'], args.format))


def _format_title(distribution: NullDistribution) -> str:
    return f'{distribution.media_type.title()}s, {"cropped" if distribution.cropped else distribution.detector}'


def _measure_leave_one_out(distribution: NullDistribution, fpr: float | None) -> Table:
    """Return each source's FPR at the threshold of the others. The output parameters stay those of all sources."""
    flags = {}
    for name, statistics in distribution.statistics.items():
        other_sources = {
            other_name: values for other_name, values in distribution.statistics.items() if other_name != name
        }
        flags[name] = (
            np.array(statistics)
            > OperatingPoint.from_null_distribution(
                distribution.model_copy(update={'statistics': other_sources}), fpr
            ).threshold
        )
    flags['All'] = np.concatenate(list(flags.values()))
    return _build_table(_format_title(distribution), 'Left out', flags)


def _measure_by_group(detector: Detector, photos: Path, groups_csv: Path | None, fpr: float | None) -> Table:
    rows = (
        {PurePosixPath(row.pop('file')).name: row for _, row in read_csv_rows(groups_csv, ['file'])}
        if groups_csv
        else {}
    )
    flags = defaultdict(list)
    with create_thread_pools() as (face_pool, file_pool):
        source = open_calibration_source(photos, detector, face_pool, FaceDetector(detector.face_detector))
        rule = select_decision_rule(
            detector.load_calibration(), 'image', source.detector_name, source.cropped, fpr, None
        )
        if not isinstance(rule, OperatingPoint):
            raise InputError(
                f'{photos}: {format_reason(rule) if isinstance(rule, MissingThreshold) else "calibrate again"}.'
            )
        for sample, tracking_result in track_source(source, file_pool):
            if (photo := tracking_result.observations).media_type == 'image':
                face_size = max(face.size for face in photo.faces)
                for group in _list_groups(face_size, rows.get(PurePosixPath(sample.name).name, {})):
                    flags[group].append((decide_verdict(photo, rule, None).margin or 0) > 0)
    return _build_table(source.name, 'Group', dict(sorted(flags.items())))


def _list_groups(face_size: float, row: dict[str, str]) -> Iterator[str]:
    yield f'face: from {max(minimum for minimum in _FACE_SIZE_BINS if minimum <= face_size):3} pixels'
    yield from (f'{column}: {value}' for column, value in row.items())


def _build_table(title: str, label_header: str, flags: dict) -> Table:
    rows = [[name, str(len(flagged)), f'{100 * np.mean(flagged):.1f}'] for name, flagged in flags.items()]
    return Table(title, [[label_header, 'Inputs', 'Flagged, %'], *rows], label_column_count=1)


if __name__ == '__main__':
    with handle_cli_errors():
        main()
