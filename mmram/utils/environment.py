"""Environment variables that third-party libraries read once, when they are imported."""

import os
import sys

# epoll takes at most 2**31 - 1 milliseconds. Above that, the hub's client fails even for a cached file.
MAX_TIMEOUT_SECONDS = 2_000_000


def configure_libraries() -> None:
    """Disable telemetry and update checks, and clamp the hub client's timeouts to `MAX_TIMEOUT_SECONDS`."""
    os.environ.setdefault('ORT_DISABLE_TELEMETRY', '1')  # ONNX Runtime stores a device id, and reports its sessions
    os.environ.setdefault('NO_ALBUMENTATIONS_UPDATE', '1')  # albumentations queries PyPI for a newer version
    if 'HF_HUB_DISABLE_TELEMETRY' not in os.environ:  # the hub's client reports the libraries around it
        _set_hub_constant('HF_HUB_DISABLE_TELEMETRY', True)
    for name in ('HF_HUB_ETAG_TIMEOUT', 'HF_HUB_DOWNLOAD_TIMEOUT'):
        if (seconds := os.environ.get(name, '').strip()).isdecimal() and int(seconds) > MAX_TIMEOUT_SECONDS:
            _set_hub_constant(name, MAX_TIMEOUT_SECONDS)


def _set_hub_constant(name: str, value: int) -> None:
    """Set the variable, and the client's copy of it if the host program has imported the client already."""
    os.environ[name] = str(int(value))
    if constants := sys.modules.get('huggingface_hub.constants'):
        setattr(constants, name, value)
