import argparse
import subprocess
import sys
from pathlib import Path

import pytest

from mmram.benchmarks import FAKE, LAYOUTS, REAL, Clip, Listing, Request, get_expected_counts, register_layout
from mmram.cli.layout_flags import add_layout_flags, build_layout_request
from mmram.errors import InputError

VIDEO = Path('a.mp4')


@pytest.fixture
def register_reader():
    yield lambda listing: register_layout('mine', tree='ROOT/*.mp4')(lambda request: listing)
    del LAYOUTS['mine']


@pytest.mark.parametrize('subdirectory', ['', 'absent', 'other/notes.txt'])
@pytest.mark.parametrize('layout', [name for name in LAYOUTS if name != 'csv'])
def test_a_wrong_root_reports_the_expected_tree(download, layout, subdirectory):
    download.touch('other/notes.txt')
    with pytest.raises(InputError) as error:
        download.read(layout, subdirectory)
    assert LAYOUTS[layout].tree.splitlines()[0] in str(error.value)


@pytest.mark.parametrize(
    ('layout', 'options', 'message'),
    [
        ('celebdf', {'quality': 'c40'}, 'does not take --quality, which is for ffpp, dfd'),
        ('folder', {'methods': ('a',)}, 'does not take --methods'),
        ('folder', {'split': 'dev'}, "no split 'dev'"),
        ('ff++', {}, 'Choose from celebdf'),
    ],
)
def test_unsupported_options_are_rejected(download, layout, options, message):
    with pytest.raises(InputError, match=message):
        download.read(layout, **options)


def test_a_custom_listing_is_sorted_and_filtered(download, register_reader):
    register_reader(
        Listing('Mine', [Clip('c', REAL, VIDEO, 'train'), Clip('b', FAKE, VIDEO, 'test'), Clip('a', REAL, VIDEO)])
    )
    assert [*download.read_column('label', 'mine')] == ['a', 'b', 'c']
    assert download.read_column('split', 'mine', split='test') == {'a': 'test', 'b': 'test'}
    assert download.read_column('label', 'mine', label=FAKE) == {'b': FAKE}
    with pytest.raises(InputError, match='already'):
        register_reader(None)


@pytest.mark.parametrize(
    ('listing', 'message'),
    [
        ([], 'must return a Listing'),
        (Listing('Mine', [Clip('a', REAL, VIDEO), Clip('a', FAKE, VIDEO)]), 'two clips'),
        (Listing('Mine', [Clip(VIDEO, REAL, VIDEO)]), 'non-empty string'),
        (Listing('Mine', [Clip('a', 'fake', VIDEO)]), 'a label must be'),
        (Listing('Mine', [Clip('a', REAL, VIDEO, 'dev')]), 'a split must be'),
        (Listing('Mine', [Clip('a', REAL, 'a.mp4')]), 'a source must be'),
    ],
)
def test_a_custom_listing_is_validated(download, register_reader, listing, message):
    register_reader(listing)
    with pytest.raises(InputError, match=message):
        download.read('mine')


def test_ids_are_valid_unicode(download, register_reader):
    register_reader(Listing('Mine', [Clip('caf\udce9.mp4', REAL, VIDEO)]))
    assert [*download.read_column('label', 'mine')] == ['caf\\xe9.mp4']


@pytest.mark.parametrize(
    ('protocol', 'counts'),
    [
        ('ffpp-c40-test', (140, 560)),
        ('ffpp-c23-train:real+8-frames', (720, 0)),
        ('ffpp-c23-test:Deepfakes:FaceShifter:fake', (0, 280)),
        ('dff:insight', (30000, 30000)),
        ('deepfakebench-celebdf-v1-test', (38, 62)),
        ('', None),
    ],
)
def test_expected_counts(protocol, counts):
    assert get_expected_counts(protocol) == counts


def test_flags_become_a_request():
    parser = argparse.ArgumentParser()
    add_layout_flags(parser)
    assert build_layout_request(parser.parse_args(['ffpp', 'x'])) == Request(Path('x'))
    args = parser.parse_args(['ffpp', 'x', '--split', 'train', '--label', 'real', '--methods', 'A', 'B'])
    assert build_layout_request(args) == Request(Path('x'), 'train', REAL, methods=('A', 'B'))


def test_listing_needs_no_heavy_import():
    code = "import sys, mmram.cli.layout_flags; sys.exit(bool({'torch', 'cv2', 'mmengine'} & set(sys.modules)))"
    subprocess.run([sys.executable, '-c', code], check=True)
