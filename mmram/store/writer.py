"""Writes one shard of a face store, with one transaction per clip."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from mmram.benchmarks import Clip
from mmram.errors import InputError
from mmram.face_detection.face_detector import DetectedFace
from mmram.media.images import encode_png
from mmram.store.schema import (
    SCHEMA_SQL,
    SHARD_PATTERN,
    StoredClip,
    StoreHeader,
    get_read_only_uri,
    get_shard_name,
    translate_sqlite_errors,
)
from mmram.utils.fileio import acquire_lock, atomic_write


class FaceRow(NamedTuple):
    frame: int
    rank: int
    box: bytes
    landmarks: bytes | None
    person: int  # the rank plus 1. Faces are assigned to people only during scoring
    png: bytes


class ClipResult(NamedTuple):
    """The outcome of extracting one clip, with its faces."""

    outcome: str
    reason: str = ''
    hash: str = ''
    length: int = 0
    fingerprint: str = ''
    faces: Sequence[FaceRow] = ()


def to_face_row(detected_face: DetectedFace) -> FaceRow:
    image, box, points = detected_face.face
    landmarks = None if points is None else points.astype('<f4').tobytes()
    rank = detected_face.rank
    return FaceRow(detected_face.frame, rank, box.astype('<f4').tobytes(), landmarks, rank + 1, encode_png(image))


class ShardWriter:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def iter_clips(self) -> Iterator[StoredClip]:
        rows = self._connection.execute(f'SELECT {", ".join(StoredClip._fields)} FROM clips ORDER BY clip')
        return map(StoredClip._make, rows)

    def get_fingerprints(self) -> dict[int, str]:
        """Return the fingerprint of each finished clip, by clip index."""
        return dict(self._connection.execute("SELECT clip, fingerprint FROM clips WHERE outcome IN ('ok', 'no_face')"))

    def count_faces(self) -> int:
        return self._connection.execute('SELECT count(*) FROM faces').fetchone()[0]

    def write_clip(self, clip: int, result: ClipResult) -> None:
        with self._connection as shard:
            shard.executemany('INSERT INTO faces VALUES (?, ?, ?, ?, ?, ?, ?)', ((clip, *row) for row in result.faces))
            shard.execute(
                'UPDATE clips SET outcome = ?, reason = ?, hash = ?, length = ?, fingerprint = ? WHERE clip = ?',
                (*result[:5], clip),
            )


@contextmanager
def open_shard(
    directory: Path, index: int, header: StoreHeader, manifest: Iterable[tuple[int, Clip]]
) -> Iterator[ShardWriter]:
    """Yield a writer for a new shard with this ``manifest``, or for an existing one with the same ``header``."""
    path = directory / get_shard_name(index, header.shards)
    if other_shard := next(
        (file for file in directory.glob(SHARD_PATTERN) if f'-of-{header.shards}.' not in file.name), None
    ):
        raise InputError(
            f'{directory} contains {other_shard.name}: continue with that number of shards, or choose another --out.'
        )
    directory.mkdir(parents=True, exist_ok=True)
    busy_message = f'Another `mmram prepare` is writing to {path}: wait for that one.'
    with acquire_lock(directory / f'.{path.stem}.lock', busy_message), translate_sqlite_errors(path):
        for sibling in set(directory.glob(SHARD_PATTERN)) - {path}:
            _check_sibling(sibling, header)
        if not path.exists():
            _create_shard(path, header, manifest)
        with closing(sqlite3.connect(path, timeout=1)) as connection:
            # The exclusive lock also blocks readers, and is acquired once instead of for each clip.
            connection.executescript('PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;')
            _check_headers_match(StoreHeader.read(connection, path), header, directory)
            yield ShardWriter(connection)


def _check_sibling(path: Path, header: StoreHeader) -> None:
    """Compare another shard's header, unless it is locked for writing. `FaceStore` compares all headers again."""
    uri = get_read_only_uri(path.absolute())
    with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True, timeout=0)) as connection:
        _check_headers_match(StoreHeader.read(connection, path), header, path.parent)


def _create_shard(path: Path, header: StoreHeader, manifest: Iterable[tuple[int, Clip]]) -> None:
    with atomic_write(path) as temporary_path, closing(sqlite3.connect(temporary_path)) as connection, connection:
        connection.executescript(f'PRAGMA page_size = 16384; {SCHEMA_SQL}')
        connection.execute('INSERT INTO header VALUES (?)', [header.to_json()])
        connection.executemany(
            'INSERT INTO clips (clip, name, label, split, method) VALUES (?, ?, ?, ?, ?)',
            ((clip_index, clip.id, clip.label, clip.split, clip.method) for clip_index, clip in manifest),
        )


def _check_headers_match(stored: StoreHeader, requested: StoreHeader, directory: Path) -> None:
    if stored.settings.pixels != requested.settings.pixels:
        raise InputError(
            f'{directory} was made by a release that finds other faces in the same files, so it cannot be continued. '
            'If it is finished, it can still be used. To get the faces of this release, choose another --out.'
        )
    stored_fields, requested_fields = (
        {**fields.pop('settings'), **fields} for fields in (asdict(stored), asdict(requested))
    )
    changes = [
        'another list of clips'
        if name == 'roster'
        else f'{name} {stored_fields[name]!r}, not {requested_fields[name]!r}'
        for name in stored_fields
        if stored_fields[name] != requested_fields[name]
    ]
    if changes:
        raise InputError(
            f'{directory} was made with {"; ".join(changes)}. Repeat its command, or choose another --out.'
        )
