import json
import tarfile

import pytest

from mmram.benchmarks import Request, read_layout


class Download:
    """A dataset of empty media files. The root's name contains "fake", which must not affect labels."""

    def __init__(self, root):
        self.root = root
        root.mkdir()

    def write(self, name, content=''):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding='utf-8')
        return path

    def touch(self, *names):
        for name in names:
            self.write(name)

    def write_tar(self, name, *members, mode='w'):
        path = self.write(name)
        with tarfile.open(path, mode) as archive:
            for member in members:
                archive.addfile(tarfile.TarInfo(member))
        return path

    def read(self, layout, subdirectory='', **options):
        return read_layout(layout, Request(self.root / subdirectory, **options))

    def read_column(self, field, layout, subdirectory='', **options):
        """Return one field of each clip, by id."""
        return {clip.id: getattr(clip, field) for clip in self.read(layout, subdirectory, **options).clips}


@pytest.fixture
def download(tmp_path):
    return Download(tmp_path / 'deepfake_data')
