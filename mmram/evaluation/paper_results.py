"""The paper's results for RAE by protocol, under the same keys as a summary."""

from typing import Any

PAPER_RESULTS: dict[str, dict[str, Any]] = {
    'celebdf-v2-test': {'table': 1, 'video_auc': 95.5},
    'dfd-c23': {'table': 1, 'video_auc': 99.0},
    'dfdc-test-3215': {'table': 1, 'video_auc': 80.2},
    'dfdcp-test': {'table': 1, 'video_auc': 89.5},
    'wdf-test': {'table': 1, 'video_auc': 88.4},
    'ffpp-c23-test': {
        'table': 2,
        'note': 'Its model for that table was trained with real deepfakes too.',
        'methods': {
            'Deepfakes': {'video_auc': 99.6},
            'Face2Face': {'video_auc': 99.1},
            'FaceSwap': {'video_auc': 99.2},
            'NeuralTextures': {'video_auc': 97.6},
        },
        'method_average': {'video_auc': 98.9},
    },
    'ffhq': {'table': 3, 'fp': 36.9},
    'voxceleb2-test': {'table': 3, 'fp': 6.9},
    'dff': {
        'table': 4,
        'methods': {
            'text2img': {'frame_auc': 64.1},
            'inpainting': {'frame_auc': 73.0},
            'insight': {'frame_auc': 75.2},
        },
        'method_average': {'frame_auc': 70.8},
    },
}
