"""Necks that fuse the encoder's feature maps into the decoder's tokens."""
