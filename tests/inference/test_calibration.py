import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import (
    REPOSITORY_ROOT,
    get_cli_error,
    list_hidden_files,
    make_face_store,
    make_portrait_frame,
    make_small_face,
    needs_retinaface,
    read_json_lines,
    run_cli,
    run_until_killed,
    simulate_full_disk,
)
from scipy.stats import binom

from mmram.apis import DeepfakeInferencer, calibrate, export
from mmram.detectors import load_detector
from mmram.errors import InputError
from mmram.inference import calibration
from mmram.inference.postprocessing.threshold_selection import (
    compute_min_sample_count,
    select_threshold,
    select_threshold_across_sources,
)
from mmram.media.images import write_png
from mmram.models.checkpoint import read_checkpoint


@pytest.fixture(scope='module')
def photos(tmp_path_factory):
    """Fourteen real photos, the fewest for 20%, and a fake."""
    return make_face_store(tmp_path_factory.mktemp('photos'), [(200 + index, int(index == 14)) for index in range(15)])


def read_null_distributions(model):
    return load_detector(model).load_calibration().null_distributions


def test_the_fpr_bound_holds_and_is_tight():
    rng = np.random.default_rng(0)
    rates = np.array([1 - select_threshold(rng.random(300), 0.05, 0.95) for _ in range(1000)])  # uniform scores
    assert 0.015 < (rates > 0.05).mean() <= 0.05


def test_minimum_sample_count():
    assert compute_min_sample_count(0.01, 0.95) == 299
    assert select_threshold(range(299), 0.01, 0.95) == 298
    with pytest.raises(InputError, match='requires 299'):
        select_threshold(range(298), 0.01, 0.95)


def test_a_verdict_has_its_fpr_and_needs_a_calibrated_media_type(checkpoint, photos, tmp_path, capsys):
    run_cli('calibrate', checkpoint, photos, '--fpr', 0.2)
    capsys.readouterr()
    run_cli('predict', checkpoint, photos.parent / 'media', '--cropped', '--json', '--report', tmp_path)
    results = [result for result in read_json_lines(capsys) if result['path'].endswith('.png')][:14]
    rule = results[0]['calibration']
    assert (rule['fpr'], rule['samples']) == (0.2, 14)
    assert rule['threshold'] == pytest.approx(max(result['score'] for result in results), abs=1e-5)
    assert 'at most <b>20%</b>' in (tmp_path / 'report.html').read_text()

    inferencer, face = DeepfakeInferencer(checkpoint), make_small_face(0)[0]
    occluded = face.copy()
    occluded[40:90, 20:70] = face[70, 30]
    flagged, video = inferencer([occluded, np.stack([face] * 2)], cropped=True, channel_order='rgb')
    assert flagged['verdict'] == 'fake'
    assert video['verdict'] is None and 'no threshold for videos' in video['reason']


def test_videos_give_one_sample_each_and_keep_the_threshold_for_images(checkpoint, photos, tmp_path):
    calibrate(checkpoint, photos, fpr=0.2)
    [image_distribution] = read_null_distributions(checkpoint)
    videos = make_face_store(tmp_path, [(300 + index, 0, 'val', 3) for index in range(5)], frames=3)
    assert 'too few samples, 5 real' in get_cli_error('calibrate', checkpoint, videos, '--fpr', 0.2)
    assert calibrate(checkpoint, videos, fpr=0.5)['video'].samples == 5
    inferencer, video = DeepfakeInferencer(checkpoint), np.stack([make_small_face(0)[0]] * 9)
    assert image_distribution in read_null_distributions(checkpoint)
    assert inferencer(video, cropped=True)[0]['calibration']['samples'] == 5
    sparse, dense = (inferencer(video, cropped=True, frames=frames)[0]['people'][0] for frames in (1, 9))
    assert sparse['verdict'] and sparse['threshold'] > dense['threshold']
    assert (
        'with --cropped' in DeepfakeInferencer(checkpoint, detector='hog')(make_portrait_frame(width=512))[0]['reason']
    )


@needs_retinaface
def test_a_directory_is_calibrated_with_the_faces_and_the_engine_of_predict(checkpoint, tmp_path):
    for number in range(5):
        frame = np.zeros((400, 768, 3), np.uint8)
        frame[:, :512], frame[:200, 512:] = (
            np.roll(make_portrait_frame(width=512), number, 1),
            make_portrait_frame('hopper') // (1 + number % 2),
        )
        write_png(tmp_path / f'held-out/{number}.png', frame)
    run_cli('calibrate', checkpoint, tmp_path / 'held-out', '--fpr', 0.5, '--engine', 'int8')
    for model in (checkpoint, export(checkpoint, tmp_path / 'export')):
        results = (inferencer := DeepfakeInferencer(model))(tmp_path / 'held-out')
        assert inferencer.model.scorer.engine == 'int8'
        assert (
            0.5 - 1e-6 < max(result['suspicion'] for result in results) < 0.5
        )  # the threshold lies just above that sample
        assert all(len(result['people']) == 2 and not result['notes'] for result in results)
    assert 'in int8, and this ran in float32' in DeepfakeInferencer(checkpoint, engine='onnx')(frame)[0]['notes'][0]


def test_training_clips_and_percentages_are_rejected(checkpoint, train_store, photos):
    assert 'trained on 6 clips' in get_cli_error('calibrate', checkpoint, train_store, '--fpr', 0.5)
    assert 'write 0.01 for 1%' in get_cli_error('calibrate', checkpoint, photos, '--fpr', 5)
    assert not list(checkpoint.parent.glob('*.json'))


def test_a_threshold_is_invalid_for_other_weights(checkpoint, photos):
    calibrate(checkpoint, photos, fpr=0.2)
    content = read_checkpoint(checkpoint)
    content['state_dict']['head.fc.bias'] += 1
    torch.save(content, checkpoint)
    assert not read_null_distributions(checkpoint)


@pytest.mark.parametrize(('count', 'fpr'), [(59, 0.05), (300, 0.05), (5000, 0.01), (40_000, 0.3)])
def test_the_binomial_bound_matches_scipy(count, fpr):
    assert select_threshold(range(count), fpr, 0.95) == count - (binom.cdf(np.arange(count), count, fpr) <= 0.05).sum()


def test_a_threshold_holds_on_each_source_and_not_only_on_most_clips():
    low, high, few = np.linspace(0, 1, 5000), np.linspace(1, 2, 100), np.linspace(2, 3, 20)
    assert select_threshold_across_sources([low, high], 0.05, 0.95) == select_threshold(high, 0.05, 0.95)
    assert (few > select_threshold_across_sources([low, high, few], 0.05, 0.95)).sum() == 1


def test_several_stores_and_a_rate_chosen_at_prediction(checkpoint, photos, tmp_path):
    others = make_face_store(tmp_path / 'others', [(400 + index,) for index in range(14)])
    separate_thresholds = [calibrate(checkpoint, store, fpr=0.2)['image'].threshold for store in (photos, others)]
    run_cli('calibrate', checkpoint, photos, others, '--fpr', 0.2)
    inferencer, face = DeepfakeInferencer(checkpoint), make_small_face(0)[0]
    default, lenient = (inferencer(face, cropped=True, fpr=fpr)[0]['calibration'] for fpr in (None, 0.6))
    assert (default['threshold'], default['samples'], lenient['fpr']) == (max(separate_thresholds), 28, 0.6)
    assert lenient['threshold'] < default['threshold']
    with pytest.raises(InputError, match=r'no --fpr below 0\.10'):
        inferencer(face, cropped=True, fpr=0.05)


def test_sigkill_a_full_disk_and_concurrent_runs_lose_no_threshold(checkpoint, photos, tmp_path):
    videos = make_face_store(tmp_path / 'videos', [(300 + index, 0, 'val', 3) for index in range(5)], frames=3)
    assert not read_null_distributions(checkpoint)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda store: calibrate(checkpoint, store, fpr=0.5), (photos, videos)))
    before = read_null_distributions(checkpoint)
    assert {distribution.media_type for distribution in before} == {'image', 'video'}
    run_until_killed('os.fsync = die', 'calibrate', checkpoint, photos, '--fpr', 0.3)
    with simulate_full_disk():
        assert 'cannot be saved' in get_cli_error('calibrate', checkpoint, photos, '--fpr', 0.3)
    assert read_null_distributions(checkpoint) == before and not list_hidden_files(tmp_path)


@pytest.fixture
def calibrated_export(tmp_path):
    """Two outputs, with three image and three video samples of the source 'studio', at an fpr of 0.45."""
    return shutil.copytree(REPOSITORY_ROOT / 'tests/released/0.4.0/export', tmp_path / 'export')


def test_replacing_samples_is_reported_with_each_outputs_threshold_and_a_backup(calibrated_export, photos, capsys):
    previous_content = (calibrated_export / 'calibration.json').read_bytes()
    run_cli('calibrate', calibrated_export, photos, '--fpr', 0.2)
    stdout, stderr = capsys.readouterr()
    assert '3 image samples of studio are replaced' in stderr
    assert (calibrated_export / 'calibration.1.json').read_bytes() == previous_content
    face = make_small_face(0)[0]
    faces = [face, face[..., ::-1].copy()]  # each is closest to the threshold of a different output
    results = DeepfakeInferencer(calibrated_export)(faces, cropped=True, channel_order='rgb')
    for output_name, result in zip(('altered', 'generated'), results, strict=True):
        assert f'{output_name}: threshold {result["people"][0]["threshold"]:.4f} (was 0.' in stdout


def test_append_keeps_the_stored_samples_parameters_and_fpr(calibrated_export, photos, tmp_path):
    stored_images, stored_videos = read_null_distributions(calibrated_export)
    for store in (photos, photos, shutil.copytree(photos, tmp_path / 'copy')):
        run_cli('calibrate', calibrated_export, store, '--append')
        videos, images = read_null_distributions(calibrated_export)
        assert (images.samples, images.fpr, images.output_parameters) == (17, 0.45, stored_images.output_parameters)
        assert images.statistics['studio'] == stored_images.statistics['studio'] and videos == stored_videos
    assert not (calibrated_export / 'calibration.1.json').exists()


def test_append_needs_stored_samples_of_the_same_engine(calibrated_export, checkpoint, photos):
    assert 'no stored samples' in get_cli_error('calibrate', checkpoint, photos, '--append')
    assert '--engine onnx' in get_cli_error('calibrate', calibrated_export, photos, '--append', '--engine', 'int8')


@pytest.mark.parametrize('finite_count', [0, 5])
def test_too_few_finite_samples_leave_the_file_unchanged(calibrated_export, photos, monkeypatch, finite_count):
    previous_content, statistics = (calibrated_export / 'calibration.json').read_bytes(), iter([0.0] * finite_count)
    monkeypatch.setattr(calibration, 'compute_input_statistic', lambda *_: next(statistics, -math.inf))
    assert f'too few samples, {finite_count} real' in get_cli_error(
        'calibrate', calibrated_export, photos, '--fpr', 0.2
    )
    assert (calibrated_export / 'calibration.json').read_bytes() == previous_content


def test_an_export_lists_its_training_clips_only_on_request(checkpoint, train_store, tmp_path, capsys):
    run_cli('export', checkpoint, '--out', tmp_path / 'listed', '--training-hashes')
    assert 'trained on 6 clips' in get_cli_error('calibrate', tmp_path / 'listed', train_store, '--fpr', 0.5)
    content = b''.join(path.read_bytes() for path in export(checkpoint, tmp_path / 'default').iterdir())
    assert not any(clip_hash.encode() in content for clip_hash in load_detector(checkpoint).training_hashes)
    run_cli('calibrate', tmp_path / 'default', train_store, '--fpr', 0.5)
    assert 'does not list its training clips' in capsys.readouterr().err
