import os
import pickle
import sys

import pytest
import torch
from helpers import run_python
from mmengine.config import Config
from mmengine.logging import HistoryBuffer

from mmram.utils import compat


def test_command_starts_without_torch():
    script = "import sys, mmram.cli\ntry: mmram.cli.main(['--help'])\nexcept SystemExit: print('torch' in sys.modules)"
    assert run_python('-c', script).endswith('False\n')


def test_albumentations_update_check_is_disabled():
    assert os.environ['NO_ALBUMENTATIONS_UPDATE'] == '1'


def test_config_inherits_from_mmpretrain(tmp_path):
    (tmp_path / 'a.py').write_text("_base_ = 'mmpretrain::_base_/models/resnet18.py'")
    assert Config.fromfile(tmp_path / 'a.py').model.backbone.depth == 18


class AttributeLookupPayload:
    def __reduce__(self):
        return getattr, (HistoryBuffer, '__init__')


def test_restricted_unpickler_takes_the_log_history_and_no_other_attribute(tmp_path):
    torch.save(HistoryBuffer([1.5], [1]), tmp_path / 'history.pth')
    assert torch.load(tmp_path / 'history.pth', weights_only=True).current() == 1.5
    torch.save(AttributeLookupPayload(), tmp_path / 'lookup.pth')
    with pytest.raises((TypeError, pickle.UnpicklingError), match='may not look up'):
        torch.load(tmp_path / 'lookup.pth', weights_only=True)


def test_multimodal_models_are_skipped_under_transformers_5(monkeypatch):
    from mmpretrain.utils import dependency

    monkeypatch.delitem(sys.modules, 'mmpretrain.models')
    monkeypatch.setattr(dependency, 'WITH_MULTIMODAL', True)
    monkeypatch.setattr(dependency, 'satisfy_requirement', lambda requirement: True)
    compat.apply_patches()
    assert not dependency.WITH_MULTIMODAL


def test_missing_libgl_gets_a_hint():
    assert 'apt-get install libgl1' in compat.explain_import_error(ImportError('libGL.so.1: cannot open shared object'))
    assert compat.explain_import_error(ImportError('No module named x')) is None
