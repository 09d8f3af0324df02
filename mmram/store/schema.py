"""The format of a face store: a directory with one SQLite file for each shard."""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path, PurePath
from typing import NamedTuple, Self
from urllib.parse import quote

from mmram.errors import InputError

VERSION = 2
SHARD_PATTERN = 'shard-*.sqlite'
SCHEMA_SQL = """
CREATE TABLE header (json TEXT NOT NULL);
CREATE TABLE clips (
    clip INTEGER PRIMARY KEY,  -- its index in the manifest; shard I of N holds those with clip % N = I
    name TEXT NOT NULL, label INTEGER NOT NULL, split TEXT NOT NULL, method TEXT NOT NULL,
    outcome TEXT NOT NULL DEFAULT 'pending', reason TEXT NOT NULL DEFAULT '',
    hash TEXT NOT NULL DEFAULT '', length INTEGER NOT NULL DEFAULT 0,
    fingerprint TEXT NOT NULL DEFAULT ''  -- a hash of all data that was read, to detect a changed source
);
CREATE TABLE faces (
    clip INTEGER NOT NULL, frame INTEGER NOT NULL, rank INTEGER NOT NULL,
    box BLOB NOT NULL, landmarks BLOB,  -- little-endian float32, in the crop's pixels
    person INTEGER NOT NULL, png BLOB NOT NULL,
    PRIMARY KEY (clip, frame, rank)
);
CREATE INDEX with_landmarks ON faces (clip, frame, rank) WHERE landmarks IS NOT NULL;
"""


@dataclass(frozen=True)
class StoreSettings:
    """The settings that determine a store's faces. The field names are the keys of the stored header."""

    frames: int  # per video
    detector: str
    cropped: bool
    context: float  # the margin around each box, as a fraction of its size
    max_side: int  # the maximum size of a crop, in pixels
    pixels: int = 1  # the preprocessing revision; format 1 has revision 1


@dataclass(frozen=True)
class StoreHeader:
    """Metadata that is identical in every shard of a store. The field names are the stored keys."""

    dataset: str
    protocol: str
    settings: StoreSettings
    landmarks: str | None  # the file name of the landmark model
    roster: str  # the hash of the manifest, which is the list of clips
    shards: int
    version: int = VERSION

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def read(cls, shard: sqlite3.Connection, path: Path) -> Self:
        fields = json.loads(shard.execute('SELECT json FROM header').fetchone()[0])
        if (version := fields['version']) > VERSION:
            raise InputError(f'{path} has store format {version}, from a later mmram. Upgrade mmram.')
        return cls(**fields | {'settings': StoreSettings(**fields['settings'])})


class StoredClip(NamedTuple):
    clip: int
    name: str
    label: int
    split: str
    method: str
    outcome: str  # pending, ok, no_face or unreadable
    reason: str  # the cause of a failure, or notes on corrupt data
    hash: str
    length: int  # in frames; 1 for an image


class FaceKey(NamedTuple):
    clip: int
    frame: int
    rank: int  # 0 is the frame's largest face


@dataclass(frozen=True)
class Selection:
    """A filter on clips and their faces. A field with its default value matches everything."""

    label: int | None = None
    splits: tuple[str, ...] | None = None  # '' stands for clips without a split
    outcome: str | None = None
    largest: bool = False  # only the largest face of each frame
    with_landmarks: bool = False


SELECT_ALL = Selection()


def get_shard_name(index: int, count: int) -> str:
    return f'shard-{index}-of-{count}.sqlite'


def get_read_only_uri(path: PurePath) -> str:
    """Return SQLite's read-only URI for an absolute ``path``.

    SQLite accepts no host, so a UNC path becomes file:////server/share.
    """
    quoted_path = quote(os.fsencode(path.as_posix()), safe='/:')
    return f'file:///{quoted_path.removeprefix("/")}?mode=ro'


@contextmanager
def translate_sqlite_errors(path: Path) -> Iterator[None]:
    """Raise SQLite's errors as `InputError`, with a hint for each cause."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        name = getattr(error, 'sqlite_errorname', '')
        if name.startswith('SQLITE_BUSY'):
            hint = 'Another `mmram prepare` is writing to it: wait for that one.'
        elif name == 'SQLITE_READONLY_ROLLBACK':
            raise InputError(
                f'{path.parent} is unfinished: its `mmram prepare` was interrupted. '
                'Run it again: finished clips are kept.'
            ) from None
        elif name.startswith(('SQLITE_FULL', 'SQLITE_IOERR', 'SQLITE_READONLY', 'SQLITE_CANTOPEN')):
            hint = 'Check free space and permissions, then run its `mmram prepare` again: finished clips are kept.'
        else:
            hint = 'It is corrupt: copy it again, or delete it and run its `mmram prepare` again.'
        raise InputError(f'{path}: {error}. {hint}') from None
