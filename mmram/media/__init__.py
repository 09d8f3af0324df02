"""Decodes a path, bytes or an array into timestamped, upright, 8-bit sRGB frames."""
