"""The face store, which is the paper's key-value database of face crops."""

from mmram.store.reader import FaceStore, StoreConfig, normalize_store_configs, open_stores
from mmram.store.schema import FaceKey, Selection, StoredClip, StoreSettings

__all__ = [
    'FaceKey',
    'FaceStore',
    'Selection',
    'StoreConfig',
    'StoreSettings',
    'StoredClip',
    'normalize_store_configs',
    'open_stores',
]
