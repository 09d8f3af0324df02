import os
import shutil

from helpers import REPOSITORY_ROOT, run_python

SCRIPT = """
import mmram, mmram.demo.pipeline, mmpretrain
from mmram.cli import main
assert 'site' in mmram.__file__, mmram.__file__
mmram.demo.pipeline.TRAIN_STEPS = 3
main(['demo', '--work-dir', 'demo'])
main(['predict', 'demo/epoch_1.pth', 'demo/portraits/hopper/face.png', '--cropped'])
open('mine.py', 'w').write("_base_ = 'mmram::rae_vitb_ffpp.py'")
print(mmram.apis.load_config('mine.py').model.type, mmpretrain.list_models('rae_vitti'))
"""


def test_demo_runs_from_a_wheel_outside_the_checkout(tmp_path):
    """It downloads CLIP and ViT-Tiny."""
    ignore_build_artifacts = shutil.ignore_patterns(
        '.git', '.venv', '.*_cache', '__pycache__', '*.egg-info', 'build', 'data', 'work_dirs'
    )
    shutil.copytree(REPOSITORY_ROOT, tmp_path / 'source', symlinks=True, ignore=ignore_build_artifacts)
    for link in ('configs', 'tools'):  # as in a zip, or a clone on Windows
        (path := tmp_path / 'source/mmram/.mim' / link).unlink()
        path.write_text(f'../../{link}')
    pip = ['-m', 'pip', 'install', '--no-deps', '--no-build-isolation', '--no-index', '--no-compile']
    run_python(*pip, '--target', tmp_path / 'site', tmp_path / 'source')
    output = run_python('-c', SCRIPT, cwd=tmp_path, env=os.environ | {'PYTHONPATH': str(tmp_path / 'site')})
    assert 'flagged as altered from' in output and "mmram.RAE ['rae_vitti_cpu']" in output
    assert (tmp_path / 'site/mmram/.mim/tools/train.py').is_file()
    assert not list((tmp_path / 'site').rglob('benchmark.py'))
    assert 'no usable detector' in output and 'face.png: score' in output
    assert {'disturbances.png', 'recovery.png', 'roc.png', 'report.html'} <= {
        p.name for p in (tmp_path / 'demo').iterdir()
    }
