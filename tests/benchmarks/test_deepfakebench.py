import pytest

from mmram.benchmarks import FAKE, REAL, get_expected_counts
from mmram.errors import InputError

REALS = 'Celeb-DF-v2/Celeb-real/frames'


def make_record(*frames):
    return {'frames': list(frames)}


def write_index(download, name, labels):
    download.write(f'dataset_json/{name}.json', {name: labels})


@pytest.mark.parametrize('prefix', ['', './datasets/rgb/', 'D:\\Celeb-DF-v2\\rgb\\'])
def test_frames_are_anchored_and_ordered_with_their_landmarks(download, prefix):
    frames = [f'{REALS}/a/1000.png', f'{REALS}/a/999.png']
    download.touch(*frames)
    landmark_path = download.write('Celeb-DF-v2/Celeb-real/landmarks/a/999.npy')
    listed = make_record(*(prefix + frame.replace('/', '\\', 2) for frame in frames))
    write_index(download, 'Celeb-DF-v2', {'CelebDFv2_real': {'test': {'a': listed}}})
    for subdirectory in '', 'Celeb-DF-v2':
        listing = download.read('deepfakebench', subdirectory)
        assert [(still.index, still.landmarks) for still in listing.clips[0].source] == [
            (999, landmark_path),
            (1000, None),
        ]
    assert (listing.cropped, listing.protocol) == (True, 'deepfakebench-celebdf-v2-test')


def test_a_test_video_is_never_train(download):
    download.touch(f'{REALS}/a/000.png', f'{REALS}/b/000.png')
    a, b = ({stem: make_record(f'{REALS}/{stem}/000.png')} for stem in 'ab')
    write_index(download, 'Celeb-DF-v2', {'CelebDFv2_real': {'train': a | b, 'val': a, 'test': a}})
    assert [*download.read_column('split', 'deepfakebench', split='train')] == [f'{REALS}/b']
    assert download.read_column('split', 'deepfakebench', split='all') == {f'{REALS}/a': 'test', f'{REALS}/b': 'train'}
    with pytest.raises(InputError, match='no val clips'):
        download.read('deepfakebench', split='val')


def test_ffpp_has_a_quality_level_and_repeats_stems(download):
    labels = {}
    for label in 'FF-real', 'FF-DF', 'FF-NT':
        download.touch(frame := f'FaceForensics++/{label}/c23/frames/000/000.png')
        labels[label] = {'test': {'c23': {'000': make_record(frame)}}}
    write_index(download, 'FaceForensics++', labels)
    write_index(download, 'FF-DF', {'FF-DF': labels['FF-DF']})
    clips = download.read('deepfakebench', set='faceforensics++').clips
    assert [(clip.label, clip.method) for clip in clips] == [(FAKE, 'Deepfakes'), (FAKE, 'NeuralTextures'), (REAL, '')]
    assert get_expected_counts(download.read('deepfakebench', set='FF-DF').protocol) == (140, 140)
    with pytest.raises(InputError, match='several sets'):
        download.read('deepfakebench')


def test_dfdc_with_its_bare_val_record_and_gaps(download):
    download.touch(frame := 'DFDC/test/frames/a/000.png')
    test = {
        'a': make_record(frame, 'DFDC/test/frames/a/009.png'),
        'b': make_record('DFDC/test/frames/b/000.png'),
        'c': make_record(),
    }
    write_index(download, 'DFDC', {'DFDC_Fake': {'train': {}, 'val': make_record(frame), 'test': test}})
    listing = download.read('deepfakebench', split='all')
    assert (len(listing.clips), listing.protocol) == (1, 'deepfakebench-dfdc-test')
    assert [note.partition(': ')[2] for note in listing.notes] == ['DFDC_Fake/b', 'DFDC_Fake/a', 'DFDC_Fake/c']


@pytest.mark.parametrize(
    ('labels', 'message'),
    [
        ({'UADFV_Other': {}}, 'not one of the labels'),
        ({'UADFV_Real': []}, 'not nested like'),
        ({'UADFV_Real': {'test': {'a': {}}}}, 'no list of frames'),
        ({'UADFV_Real': {'test': {'a': make_record('x/0.png')}}}, 'not in a directory named UADFV'),
    ],
)
def test_a_malformed_index_is_rejected(download, labels, message):
    write_index(download, 'UADFV', labels)
    with pytest.raises(InputError, match=message):
        download.read('deepfakebench')
