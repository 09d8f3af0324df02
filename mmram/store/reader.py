"""Reads a finished face store."""

import heapq
import os
import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mmram.errors import InputError, UnreadableError
from mmram.face_detection.geometry import Face
from mmram.media.images import decode_png
from mmram.store.schema import (
    SELECT_ALL,
    SHARD_PATTERN,
    FaceKey,
    Selection,
    StoredClip,
    StoreHeader,
    get_read_only_uri,
    get_shard_name,
    translate_sqlite_errors,
)


class FaceStore:
    """All the shards of a store, read as one. A face's key is (clip, frame, rank).

    Args:
        path: The store's directory.
        prepare_command: The command that creates the store, for the error message if it is missing.
    """

    def __init__(self, path: str | Path, prepare_command: str = 'mmram prepare LAYOUT ROOT') -> None:
        self.path = Path(path).expanduser()
        self._connections: dict[tuple[int, int, Path], sqlite3.Connection] = {}
        files = sorted(self.path.glob(SHARD_PATTERN))
        if not files:
            raise InputError(f'There is no face store at {path}. Make it with: {prepare_command} --out {path}')
        headers = set()
        for file in files:
            with translate_sqlite_errors(file):
                headers.add(StoreHeader.read(self._get_connection(file), file))
        if len(headers) > 1:
            raise InputError(f'The shards in {path} were made from different clips or settings. Prepare it again.')
        self.header = headers.pop()
        self._files = [self.path / get_shard_name(index, self.header.shards) for index in range(self.header.shards)]
        if missing := [f'{index}/{len(self._files)}' for index, file in enumerate(self._files) if file not in files]:
            raise InputError(f'{path} lacks a shard. Run its `mmram prepare` with --shard {", ".join(missing)}.')
        if pending := self.count_clips(Selection(outcome='pending')):
            raise InputError(f'{path} is unfinished: {pending} clips are pending. Run its `mmram prepare` again.')

    def count_clips(self, selection: Selection = SELECT_ALL) -> int:
        """Return the number of selected clips."""
        return sum(count for (count,) in self._select_rows('count(*) FROM clips', selection))

    def get_content_hashes(self, selection: Selection = SELECT_ALL) -> set[str]:
        """Return the content hashes of the selected clips that could be read."""
        return {digest for (digest,) in self._select_rows('hash FROM clips', selection)} - {''}

    def iter_clips(self) -> Iterator[StoredClip]:
        """Return an iterator over all clips, in the order of the manifest."""
        query = f'SELECT {", ".join(StoredClip._fields)} FROM clips ORDER BY clip'
        return map(StoredClip._make, heapq.merge(*(self._query_rows(file, query) for file in self._files)))

    def get_face_keys(self, selection: Selection = SELECT_ALL) -> np.ndarray:
        """Return the sorted (N, 3) int64 keys of the selected faces."""
        rows = self._select_rows('clip, frame, rank FROM faces JOIN clips USING (clip)', selection, selects_faces=True)
        keys = np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, 3)
        return keys[np.lexsort(keys.T[::-1])]

    def get_clip_face_keys(self, clip: int) -> list[FaceKey]:
        query = 'SELECT clip, frame, rank FROM faces WHERE clip = ? ORDER BY frame, rank'
        return list(map(FaceKey._make, self._query_rows(self._files[clip % len(self._files)], query, clip)))

    def read_face(self, clip: int, frame: int, rank: int) -> Face:
        """Return the decoded face crop, with its box and landmarks."""
        query = 'SELECT png, box, landmarks FROM faces WHERE clip = ? AND frame = ? AND rank = ?'
        [(png, box, landmarks)] = self._query_rows(self._files[clip % len(self._files)], query, clip, frame, rank)
        try:
            image = decode_png(png)
        except UnreadableError:
            raise InputError(
                f'A face of {self.get_clip_name(clip)} in {self.path} is corrupt. Copy or prepare the store again.'
            ) from None
        points = None if landmarks is None else np.frombuffer(landmarks, '<f4').reshape(-1, 2)
        return Face(image, np.frombuffer(box, '<f4'), points)

    def read_landmarks(self, clip: int, frame: int, rank: int) -> np.ndarray:
        """Return the (81, 2) landmarks of a face that has them, without decoding its image."""
        query = 'SELECT landmarks FROM faces WHERE clip = ? AND frame = ? AND rank = ?'
        [(landmarks,)] = self._query_rows(self._files[clip % len(self._files)], query, clip, frame, rank)
        return np.frombuffer(landmarks, '<f4').reshape(-1, 2)

    def get_clip_name(self, clip: int) -> str:
        [(name,)] = self._query_rows(
            self._files[clip % len(self._files)], 'SELECT name FROM clips WHERE clip = ?', clip
        )
        return name

    def _select_rows(
        self, columns: str, selection: Selection, selects_faces: bool = False
    ) -> Iterator[tuple[Any, ...]]:
        filters: dict[str, Sequence[object]]
        filters = {'label': [selection.label], 'outcome': [selection.outcome], 'split': selection.splits or [None]}
        filters = {column: values for column, values in filters.items() if None not in values}
        conditions = [f'{column} IN ({", ".join("?" * len(values))})' for column, values in filters.items()]
        if selects_faces:
            conditions += ['rank = 0'] * selection.largest + ['landmarks IS NOT NULL'] * selection.with_landmarks
        query = f'SELECT {columns} WHERE {" AND ".join(conditions) or "TRUE"}'
        return chain.from_iterable(self._query_rows(file, query, *chain(*filters.values())) for file in self._files)

    def _query_rows(self, file: Path, query: str, *values: object) -> Iterator[tuple[Any, ...]]:
        with translate_sqlite_errors(file):
            yield from self._get_connection(file).execute(query, values)

    def _get_connection(self, file: Path) -> sqlite3.Connection:
        key = (os.getpid(), threading.get_ident(), file)  # a connection is neither fork-safe nor thread-safe
        if key not in self._connections:
            uri = get_read_only_uri(file.absolute())
            self._connections[key] = sqlite3.connect(uri, uri=True, timeout=1, check_same_thread=False)
        return self._connections[key]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {'_connections': {}}


# A path, or a dict with `path` and optionally `prepare` (the arguments that make the store) and `weight`.
StoreConfig = str | Path | Mapping[str, Any]


def normalize_store_configs(stores: StoreConfig | Sequence[StoreConfig]) -> list[Mapping[str, Any]]:
    """Return one mapping with at least the key 'path' for each store."""
    configs = [stores] if isinstance(stores, str | Path | Mapping) else stores
    return [store if isinstance(store, Mapping) else {'path': store} for store in configs]


def open_stores(stores: StoreConfig | Sequence[StoreConfig]) -> list[FaceStore]:
    """Return the opened stores. Raise `InputError` if there is none, or one is repeated."""
    opened = [
        FaceStore(entry['path'], f'mmram prepare {entry.get("prepare", "LAYOUT ROOT")}')
        for entry in normalize_store_configs(stores)
    ]
    if not opened:
        raise InputError('No face store is named. Name one with --data STORE.')
    if len({store.path.resolve() for store in opened}) < len(opened):
        raise InputError('A face store is named twice. Name each once.')
    return opened
