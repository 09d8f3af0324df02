"""One reader for each layout. Importing a reader registers it."""

from mmram.benchmarks.readers import (  # noqa: F401
    celebdf,
    csv_file,
    deepfakebench,
    dfd,
    dfdc,
    dfdcp,
    dff,
    directory,
    ffhq,
    ffpp,
    voxceleb2,
    wdf,
)
