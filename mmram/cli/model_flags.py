"""Flags that select the model, its engine and the face detector."""

import argparse

from mmram.cli import add_import_flag

MODEL_HELP = (
    'a shipped detector, a checkpoint, an exported directory, hf-hub:OWNER/NAME, an .onnx file or python:MODULE:NAME'
)


def add_engine_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--device', choices=('cpu', 'cuda'), help='default: cpu')
    parser.add_argument(
        '--engine',
        choices=('onnx', 'int8', 'torch'),
        help='default: torch on a GPU; on a CPU, int8 for a shipped detector and onnx (float32) for any other',
    )


def add_model_flags(parser: argparse.ArgumentParser, nargs: str | None = None) -> None:
    parser.add_argument('model', nargs=nargs, metavar='MODEL', help=MODEL_HELP)
    add_engine_flags(parser)
    add_import_flag(parser)


def add_detector_flag(parser: argparse.ArgumentParser) -> None:
    help_text = 'the face detector; hog needs no model file (default: the one that the model was trained with)'
    parser.add_argument('--detector', choices=('retinaface', 'hog'), help=help_text)


def add_face_detection_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--cropped', action='store_true', help='each frame is a final face crop already')
    add_detector_flag(parser)
