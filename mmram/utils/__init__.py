"""File I/O, caches, devices, downloads, CSV and workarounds for third-party libraries."""
