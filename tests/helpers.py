"""Generated media, small stores and a tiny model."""

import contextlib
import errno
import functools
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from mmram.apis import load_config
from mmram.benchmarks import Clip, Listing
from mmram.cli import main
from mmram.demo.portraits import load_portraits as load_portraits_uncached
from mmram.face_detection import model_files
from mmram.face_detection.geometry import CROP_MARGIN, crop_face
from mmram.media.images import write_png
from mmram.media.loading import open_frame_source
from mmram.media.sources import Still
from mmram.store.prepare import prepare_store

REPOSITORY_ROOT = Path(__file__).parents[1]
INPUT_SIZE = 64
TINY_OPTIONS = {
    'model.backbone': dict(_delete_=True, type='mmram.TimmEncoder', model_name='test_vit', pretrained=False, depth=3),
    'model.img_size': INPUT_SIZE,
    'train_dataloader.batch_size': 8,
    'train_dataloader.batch_sampler.steps': 2,
    'train_dataloader.num_workers': 0,
    'test_dataloader.num_workers': 0,
    'train_cfg.max_epochs': 1,
    'optim_wrapper.dtype': 'float32',
    'log_level': 'ERROR',
}
_PAPER_OPTIONS = {
    'model.head.type': 'mmram.ClassificationHead',
    'train_dataloader.batch_sampler.kinds.swap': 0,
    'default_hooks.acceleration.compile': False,
}

needs_retinaface = pytest.mark.skipif(
    not model_files.find_model_file(model_files.RETINAFACE.name),
    reason=f'{model_files.RETINAFACE.name} is not in MMRAM_MODELS or the cache',
)
needs_ffmpeg = pytest.mark.skipif(not shutil.which('ffmpeg'), reason='ffmpeg is not installed')
load_portraits = functools.cache(load_portraits_uncached)


def make_tiny_config(work_dir, **options):
    """Return the config of a tiny RAE. Double underscores in an option's name stand for dots."""
    overrides = {key.replace('__', '.'): value for key, value in options.items()}
    cfg = load_config('rae_vitti_cpu', TINY_OPTIONS | {'work_dir': str(work_dir)})
    cfg.merge_from_dict(_PAPER_OPTIONS | overrides)
    return cfg


def write_tiny_config(directory, **options):
    directory.mkdir(parents=True, exist_ok=True)
    make_tiny_config(directory / 'run', **options).dump(directory / 'tiny.py')
    return directory / 'tiny.py'


def make_small_face(seed):
    """Return a portrait's face crop, 96 pixels wide and with seeded noise, and its landmarks."""
    image, _, landmarks = crop_face(list(load_portraits().values())[seed % 2], CROP_MARGIN)
    scale = 96 / image.shape[1]
    image = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    noise = np.random.default_rng(seed).normal(0, 3, image.shape)
    return (image + noise).clip(0, 255).astype(np.uint8), landmarks * scale


def make_face_clip(directory, seed, label=0, split='', frames=1, method=''):
    frame_files = []
    for frame in range(frames):
        image, landmarks = make_small_face(seed + 1000 * frame)
        write_png(path := directory / f'{seed}-{frame}.png', image)
        np.save(path.with_suffix('.npy'), landmarks)
        frame_files.append(Still(frame, path, path.with_suffix('.npy')))
    return Clip(f'{seed}', label, tuple(frame_files), split, method)


def make_face_store(directory, clips, **settings):
    """Return a store of face crops, which needs no model file. ``clips`` are the arguments of `make_face_clip`."""
    listing = Listing(directory.name, [make_face_clip(directory / 'media', *clip) for clip in clips], cropped=True)
    prepare_store(listing, directory / 'store', workers=1, **settings)
    return directory / 'store'


def make_tinted_store(directory, seeds, labels, split='train', tinted=1):
    """Return a store in which the faces with the label ``tinted`` are purple."""
    clips = [make_face_clip(directory / 'media', seed, label, split) for seed, label in zip(seeds, labels, strict=True)]
    for path in (str(clip.source[0].file) for clip in clips if clip.label == tinted):
        cv2.imwrite(path, cv2.add(cv2.imread(path), (40, -60, 40, 0)))
    prepare_store(Listing(directory.name, clips, cropped=True), directory / 'store', workers=1)
    return directory / 'store'


def make_portrait_frame(name='collins', width=256):
    image = load_portraits()[name].image[:400]
    return cv2.resize(image, (width, width * 400 // 512 // 2 * 2), interpolation=cv2.INTER_AREA)


def write_video(path, frames):
    """Write RGB ``frames`` losslessly at 10 fps, and return ``path``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*'FFV1'), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


def sample_frames(source, count):
    """Return ``count`` evenly spaced frames, and the frame source."""
    with open_frame_source(source) as frame_source:
        return list(frame_source.sample_frames(count)), frame_source


def make_panning_frames(image, count):
    return [np.roll(image, 2 * step, axis=1) for step in range(count)]


def run_ffmpeg(*arguments, **options):
    return subprocess.run(['ffmpeg', '-v', 'error', '-y', *map(str, arguments)], check=True, **options)


def run_cli(*arguments):
    main([str(argument) for argument in arguments])


def get_cli_error(*arguments):
    """Run a command that must fail without a traceback, and return its error message."""
    with pytest.raises(SystemExit) as exit_info:
        run_cli(*arguments)
    assert isinstance(exit_info.value.code, str) and 'Traceback' not in exit_info.value.code
    return exit_info.value.code


def get_usage_error(*arguments):
    with contextlib.redirect_stderr(io.StringIO()) as stderr, pytest.raises(SystemExit, match='2'):
        run_cli(*arguments)
    return stderr.getvalue()


def read_json_lines(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def run_until_killed(patch, *arguments):
    """Run a command in a subprocess that the Python source ``patch`` makes call `die`, which sends it SIGKILL."""
    script = (
        f'import os, sys\nfrom mmram.cli import main\ndie = lambda *_, **__: os.kill(os.getpid(), 9)\n{patch}\nmain()'
    )
    process = subprocess.run([sys.executable, '-c', script, *map(str, arguments)], capture_output=True, text=True)
    assert process.returncode == -9, process.stderr[-3000:]


@contextlib.contextmanager
def simulate_full_disk():
    def raise_enospc(_):
        raise OSError(errno.ENOSPC, 'No space left on device')

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, 'fsync', raise_enospc)
        yield


def list_hidden_files(directory):
    return [path.name for path in directory.rglob('.*')]


def run_python(*arguments, **options):
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr[-3000:]
    return process.stdout
