"""`mmram predict`."""

import argparse
import os
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from mmram.cli import add_import_flag, add_shard_flag, make_int_parser
from mmram.cli.model_flags import MODEL_HELP, add_engine_flags, add_face_detection_flags
from mmram.cli.outputs import add_output_flags, get_output_paths, open_outputs
from mmram.errors import InputError, InternalError

if TYPE_CHECKING:
    from mmram.inference.inputs import InputItem


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = '%(prog)s [MODEL] [INPUT ...] [options]'
    parser.epilog = f'MODEL is {MODEL_HELP}. Without it, the shipped detector "general" is used.'
    add = parser.add_argument
    add('inputs', nargs='*', metavar='INPUT', help='local images, videos and directories')
    add('--list', metavar='FILE', help='further inputs, one on each line; - is standard input')
    add_output_flags(parser)
    add('--out', type=Path, metavar='DIR', help='keep a journal here: the same command then resumes the scan')
    add_shard_flag(parser, 'score')
    add('--fpr', type=float, metavar='RATE', help='the fraction of real inputs that may be flagged (general: 0.05)')
    add_sampling_flag = parser.add_mutually_exclusive_group().add_argument
    add_sampling_flag(
        '--frames',
        type=make_int_parser(1),
        metavar='N',
        help='frames per video (default: 32, and at least one every 2 s)',
    )
    add_sampling_flag('--every', type=float, metavar='SECONDS', help='examine one frame every so many seconds')
    add('--start', type=float, metavar='S', help='examine videos from this second')
    add('--end', type=float, metavar='S', help='examine videos up to this second')
    add_face_detection_flags(parser)
    add_engine_flags(parser)
    add_import_flag(parser)


def run(args: argparse.Namespace) -> None:
    from mmram.inference.inferencer import DeepfakeInferencer
    from mmram.inference.options import PredictOptions, parse_options
    from mmram.reporting.journal import open_journal, read_file_state, should_keep_images

    model, inputs = _parse_model_and_inputs(args)
    options = parse_options({name: getattr(args, name) for name in PredictOptions.model_fields})
    entries = _list_entries(inputs, args)
    with ExitStack() as stack:
        outputs = stack.enter_context(open_outputs(args, filter(None, [args.out])))
        inferencer = DeepfakeInferencer(model, args.device, args.detector, args.engine)
        inferencer.stream_with_images([], options)  # invalid options must not become a journal's settings
        outputs.set_expected_inputs((item.name for _, item in entries), inferencer.model.name)
        journal = None
        if args.out:
            settings, paths = inferencer.settings | options.model_dump(), [path for path, _ in entries]
            roots = [*map(os.path.expanduser, inputs)]
            journal = stack.enter_context(
                open_journal(args.out, args.shard, settings, inferencer.model.name, paths, roots)
            )
        remaining = []
        for path, item in entries:
            if journal and (stored := journal.read_result(path)):
                outputs.add(stored[0] | {'path': item.name}, stored[1], printed=False)
            else:
                remaining.append((path, item, read_file_state(path)))

        report = outputs.report
        results = inferencer.stream_with_images(
            [item for _, item, _ in remaining],
            options,
            should_render_images=lambda result: (
                bool(journal and should_keep_images(result)) or bool(report and report.needs_images(result))
            ),
            progress=True,
        )
        stack.enter_context(closing(results))
        for (path, _, state), (result, images) in zip(remaining, results, strict=True):
            if journal:
                journal.add(path, state, result, images)
            outputs.add(result, images)
    if error_count := outputs.counts['error']:
        raise InternalError(f'mmram had an internal error on {error_count} inputs. Please report it.')
    if missing := [name for name in inputs if not _path_exists(name)]:
        raise InputError(f'There is no local file or directory {missing[0]}. Check its name, or download it first.')


def _list_entries(inputs: list[str], args: argparse.Namespace) -> list[tuple[Path, InputItem]]:
    """Return the entries of this shard, without the command's own outputs. With a journal, each is listed once."""
    from mmram.inference.inputs import expand_inputs, get_shard_index
    from mmram.reporting.journal import get_input_key, is_journal_file

    (index, count), output_keys = args.shard, set(map(get_input_key, get_output_paths(args)))
    entries = [
        (key, (item.path, item))
        for item in expand_inputs(inputs)
        if item.path and get_shard_index(str(item.name), count) == index
        if (key := get_input_key(item.path)) not in output_keys and not (args.out and is_journal_file(key, args.out))
    ]
    return list(dict(entries).values()) if args.out else [entry for _, entry in entries]


def _path_exists(name: str) -> bool:
    return os.path.lexists(os.path.expanduser(name))  # noqa: PTH111  (Path's raises on '~draft.mp4')


def _parse_model_and_inputs(args: argparse.Namespace) -> tuple[str | None, list[str]]:
    """Return the model, if the first positional argument names one, and the inputs, including those of --list."""
    from mmram.detectors.loading import is_model_name
    from mmram.inference.inputs import parse_path_list
    from mmram.media.sources import MEDIA_SUFFIXES

    model, inputs = None, args.inputs
    if inputs:
        first, *others = inputs
        # A mistyped model name must not fall back to the shipped detector.
        is_mistyped = (
            (others or args.list) and not _path_exists(first) and Path(first).suffix.lower() not in MEDIA_SUFFIXES
        )
        if is_model_name(first) or is_mistyped:
            model, inputs = first, others
    if args.list:
        content = sys.stdin.buffer.read() if args.list == '-' else Path(args.list).expanduser().read_bytes()
        return model, inputs + parse_path_list(content, args.list)
    if not inputs:
        raise InputError(f'{model} is a model. Name what it should score after it.' if model else 'Name what to score.')
    return model, inputs
