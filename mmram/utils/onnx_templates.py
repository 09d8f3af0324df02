"""Graph templates: ONNX graphs without their weights, which ship with mmram and are filled without torch."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx


def strip_weights(graph_path: Path, prefixes: tuple[str, ...]) -> bytes:
    """Return the graph without the initializers whose names start with one of ``prefixes``."""
    model = onnx.load(graph_path)
    kept_initializers = [tensor for tensor in model.graph.initializer if not tensor.name.startswith(prefixes)]
    model.graph.ClearField('initializer')
    model.graph.initializer.extend(kept_initializers)
    for node in model.graph.node:
        node.ClearField('name')
    return model.SerializeToString()


def fill_template(template_path: Path, weights: Iterable[tuple[str, np.ndarray]], output_path: Path) -> None:
    """Write a runnable graph from a template and named ``weights``, ignoring those that the graph does not read.

    Protobuf merges concatenated messages, so each weight is appended by itself, and only one is in memory at a time.
    """
    template = template_path.read_bytes()
    graph = onnx.load_from_string(template).graph
    defined_names = {value.name for value in (*graph.input, *graph.initializer)}
    defined_names.update(name for node in graph.node for name in node.output)
    missing_names = {name for node in graph.node for name in node.input if name} - defined_names
    with output_path.open('wb') as file:
        file.write(template)
        for name, weight in weights:
            if name in missing_names:
                missing_names.remove(name)
                fragment = onnx.ModelProto(graph={'initializer': [onnx.numpy_helper.from_array(weight, name)]})
                file.write(fragment.SerializeToString())
    if missing_names:
        raise LookupError(f'{template_path} reads the weight {min(missing_names)}, which was not supplied.')
