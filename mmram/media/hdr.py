"""Converts HDR and wide-gamut RGB, which phones record by default, to sRGB (ITU-R BT.2100 and BT.2408).

``primaries`` and ``transfer`` are the code points of ITU-T H.273, which video streams and HEIF's nclx tags share.
"""

import cv2
import numpy as np

PQ, HLG = 16, 18
_BT709, _BT2020, _DISPLAY_P3 = 1, 9, 12
_TO_SRGB = {  # of linear RGB, by its primaries
    _BT709: np.eye(3),
    _BT2020: np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]),
    _DISPLAY_P3: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]]),
}
_WHITE_NITS = 203  # the reference white of BT.2408
_KNEE = 0.8  # above this fraction of white, highlights are compressed into the remaining range
_LEVELS = np.linspace(0, 1, 4096)


def needs_conversion(primaries: int, transfer: int) -> bool:
    return transfer in (PQ, HLG) or primaries in (_BT2020, _DISPLAY_P3)


def convert_to_srgb(image: np.ndarray, primaries: int, transfer: int) -> np.ndarray:
    """Return 8-bit sRGB for an (H, W, 3) uint16 ``image``."""
    light = linearize_signal(_LEVELS, transfer).astype(np.float32)[image >> 4]
    return encode_srgb(light, primaries, transfer)


def linearize_signal(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Return the displayed light for a ``signal`` in [0, 1]. Reference white is 1."""
    if transfer in (PQ, HLG):
        return (_convert_pq_to_nits(signal) if transfer == PQ else _convert_hlg_to_nits(signal)) / _WHITE_NITS
    return signal**2.4


def encode_srgb(light: np.ndarray, primaries: int, transfer: int) -> np.ndarray:
    """Return 8-bit sRGB for (H, W, 3) float32 ``light``. HDR highlights are tone-mapped."""
    default_matrix = _TO_SRGB[_BT2020 if transfer in (PQ, HLG) else _BT709]
    light = cv2.transform(light, _TO_SRGB.get(primaries, default_matrix)).clip(0)
    if transfer in (PQ, HLG):
        light = np.minimum(light, _KNEE) + (1 - _KNEE) * np.tanh((light - _KNEE).clip(0) / (1 - _KNEE))
    return cv2.convertScaleAbs(cv2.pow(light, 1 / 2.4), alpha=255)


def _convert_pq_to_nits(signal: np.ndarray) -> np.ndarray:
    power = signal ** (1 / 78.84375)
    return 10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)


def _convert_hlg_to_nits(signal: np.ndarray) -> np.ndarray:
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * scene**1.2
