"""Face detection, facial landmarks and the crop rule."""
