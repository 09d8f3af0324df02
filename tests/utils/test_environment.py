import os
import subprocess
import sys

import pytest

from mmram.utils.environment import MAX_TIMEOUT_SECONDS

PROGRAM = """
import os, {modules}
from huggingface_hub import constants
print(constants.HF_HUB_ETAG_TIMEOUT, constants.HF_HUB_DOWNLOAD_TIMEOUT, constants.HF_HUB_DISABLE_TELEMETRY)
print(os.environ['ORT_DISABLE_TELEMETRY'])
"""


@pytest.mark.parametrize('modules', ['mmram', 'huggingface_hub.constants, mmram'])
@pytest.mark.parametrize('timeouts', [(1_500_000_000, 300), (30, 1_500_000_000)])
def test_timeouts_are_clamped_and_telemetry_is_disabled_in_either_import_order(modules, timeouts):
    environment = {name: value for name, value in os.environ.items() if 'TELEMETRY' not in name}
    environment |= {'HF_HUB_ETAG_TIMEOUT': str(timeouts[0]), 'HF_HUB_DOWNLOAD_TIMEOUT': str(timeouts[1])}
    output = subprocess.check_output(
        [sys.executable, '-c', PROGRAM.format(modules=modules)], env=environment, text=True
    )
    assert output.split() == [*(str(min(seconds, MAX_TIMEOUT_SECONDS)) for seconds in timeouts), 'True', '1']
    assert MAX_TIMEOUT_SECONDS * 1000 < 2**31
