"""OME-TIFF sets, whose channels or planes lie in several files of one folder."""

import re
from html import unescape
from pathlib import Path

import tifffile

from injflow.core.errors import InputError
from injflow.io.readers.source import printable


def described_set(path: Path) -> tuple[str | None, list[Path]]:
    """The OME-XML that describes a file, and the files of its set in order. A file that stands alone has no set."""
    with tifffile.TiffFile(path, is_mmstack=False, is_ndtiff=False) as file:
        xml = file.ome_metadata
    if xml and (elsewhere := re.search(r'BinaryOnly[^>]*MetadataFile="([^"]*)"', xml)):
        holder = _member(path, elsewhere[1])
        if holder.suffix.lower() == ".ome":
            xml = holder.read_text(encoding="utf-8")
        else:
            with tifffile.TiffFile(holder) as file:
                xml = file.ome_metadata
    names = list(dict.fromkeys(re.findall(r'<(?:\w+:)?UUID[^>]*FileName="([^"]*)"', xml or "")))
    if len(names) < 2:
        return None, []
    members = [_member(path, name) for name in names]
    if not any(path.samefile(member) for member in members):
        raise InputError("it is a copy or a renamed part of an OME-TIFF set, which knows its files by their names.")
    return xml, members


def _member(path: Path, stated: str) -> Path:
    """Only a file beside `path` is ever opened, whatever the metadata names."""
    name = unescape(stated)
    if Path(name).name != name or not (member := path.parent / name).is_file():
        raise InputError(f"it is part of an OME-TIFF set, but {printable(name):.100} is not beside it.")
    return member
