"""Rewrite the ONNX graph templates that ship: RetinaFace's, and that of each shipped detector."""

import argparse

from mmram.cli import handle_cli_errors
from mmram.detectors.onnx_export import write_graph_template
from mmram.detectors.saved_model import SHIPPED_DIRECTORY, SavedModel, list_shipped_models
from mmram.face_detection.model_files import RETINAFACE
from mmram.face_detection.retinaface_network import RetinaFaceNetwork


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    RetinaFaceNetwork(RETINAFACE.fetch()).write_graph_templates()
    for name in list_shipped_models():
        write_graph_template(SavedModel.open(SHIPPED_DIRECTORY / name, shipped=True))


if __name__ == '__main__':
    with handle_cli_errors():
        main()
