"""Lists the images in an archive without extracting it."""

import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from mmram.errors import InputError
from mmram.media.sources import IMAGE_SUFFIXES, ArchiveMember, is_hidden_name

TAR_SUFFIXES = ('.tar', '.tar.gz', '.tgz')


def list_archive_images(archive: Path) -> dict[PurePosixPath, ArchiveMember]:
    """Return the images of a zip or tar archive, by member path."""
    try:
        names = _list_zip_members(archive) if archive.suffix == '.zip' else _list_tar_members(archive)
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        ValueError,
        NotImplementedError,
    ) as error:
        cause = str(error).partition(':\n')[0]  # tarfile goes on to list each format that it tried
        raise InputError(f'{archive} is corrupt, incomplete or unreadable ({cause}). Download it again.') from None
    members = {PurePosixPath(name.lstrip('/')): ArchiveMember(archive, name) for name in names}
    return {
        path: member
        for path, member in members.items()
        if path.suffix.lower() in IMAGE_SUFFIXES and not any(map(is_hidden_name, path.parts))
    }


def _list_zip_members(archive: Path) -> list[str]:
    with zipfile.ZipFile(archive) as file:
        return [member.filename for member in file.infolist() if not member.is_dir()]


def _list_tar_members(archive: Path) -> list[str]:
    # The content decides the format: WildDeepfake's .tar.gz files are not compressed.
    with tarfile.open(archive) as file:
        names = [member.name for member in file if member.isfile()]
        # tarfile treats a truncated or corrupt header as the end. A complete archive ends with a block of zeros.
        file.fileobj.seek(file.offset)
        if file.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError('it has no end marker')
    return names
