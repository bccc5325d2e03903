"""What the workspace holds. A file is read once, and again only when it changes."""

import json
import threading
from dataclasses import dataclass
from pathlib import PurePosixPath

import h5py

from injflow.core.errors import FileError, InputError, about, reading
from injflow.dashboard import raw
from injflow.dashboard.results import ResultFile
from injflow.dashboard.triage import Summary, summarise
from injflow.dashboard.workspace import Stamp, Workspace
from injflow.io.storage import hdf5

_REASON = ".reason.txt"
_REASON_LENGTH = 1000
"""In characters. The inbox writes a line or two, but any file may have that name."""
# The service's own folders: files on their way in, training images, and files that have a reason beside them.
_RESULTS_ONLY = ("inbox/", "images/", "rejected/")


@dataclass(frozen=True)
class Entry:
    """One file, under its name in the workspace. Only a result has a summary."""

    name: str
    stamp: Stamp
    kind: str
    """The file's own kind, or "broken", "set aside" or "ignored". A raw scan counts as a measurement."""
    reason: str = ""
    image_shape: tuple[int, ...] = ()
    """(C, H, W). It is empty for a raw scan, and for a prior that serves any size."""
    summary: Summary | None = None
    prior: str = ""
    """The name of the prior that a guide or a calibration was made for."""


class Catalogue:
    """The entries of a workspace, which a thread reads as the files change."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.unread = 0
        self._entries: dict[str, Entry] = {}
        self._lock = threading.Lock()
        self._reader: threading.Thread | None = None

    def entries(self, patience: float | None = 0.5) -> list[Entry]:
        """Look for changes for up to `patience` seconds. Reading then goes on, and `unread` counts what is left."""
        with self._lock:
            if self._reader is None or not self._reader.is_alive():
                self._reader = threading.Thread(target=self._refresh, daemon=True)
                self._reader.start()
            reader = self._reader
        reader.join(patience)
        return [entry for _, entry in sorted(self._entries.copy().items())]

    def entry(self, name: str, kind: str) -> Entry:
        """One file as it is now, which must be of this kind."""
        stamp, entry = self.workspace.stamp(name), self._entries.get(name)
        if entry is None or entry.stamp != stamp or entry.kind != kind:
            entry = self._entries[name] = self._describe(name, stamp, kind)
        return entry

    def summary(self, name: str) -> Summary:
        """Of one result as it is now."""
        summary = self.entry(name, "result").summary
        assert summary is not None
        return summary

    def _refresh(self) -> None:
        found = self.workspace.files(".h5", ".hdf5", *raw.ENDINGS, _REASON)
        for name in self._entries.copy().keys() - found.keys():
            del self._entries[name]
        stale = [
            name for name, stamp in found.items() if name not in self._entries or self._entries[name].stamp != stamp
        ]
        for done, name in enumerate(stale):
            self.unread = len(stale) - done
            # A page may have asked for it meanwhile.
            if (known := self._entries.get(name)) is None or known.stamp != found[name]:
                self._entries[name] = self._read(name, found[name])
        self.unread = 0

    def _read(self, name: str, stamp: Stamp) -> Entry:
        printable = name.encode(errors="replace").decode()
        try:
            if printable != name:
                raise FileError("its name is not valid UTF-8. Rename it.")
            entry = self._rejection(name, stamp) if name.endswith(_REASON) else self._describe(name, stamp, None)
        except InputError as error:
            entry = Entry(printable, stamp, "broken", str(error).removeprefix(f"{name}: "))
        except Exception as error:
            # Otherwise this one file would end every refresh, and hide all that come after it.
            entry = Entry(printable, stamp, "broken", f"it cannot be read: {error!r:.200}")
        if name.startswith(_RESULTS_ONLY) and entry.kind not in ("result", "set aside"):
            return Entry(printable, stamp, "ignored")
        return entry

    def _is_raw(self, name: str) -> bool:
        if (path := PurePosixPath(name)).suffix.lower() != ".cfl":
            return raw.raw_ending(self.workspace.path(name), name) is not None
        # BART's data has no signature, but a header beside it, which must not lead out of the folder either.
        headers = [self.workspace.path(str(path.with_suffix(ending))) for ending in (".hdr", ".HDR")]
        if not any(header.is_file() for header in headers):
            raise FileError(f"{name}: its header, {path.stem}.hdr, is missing.")
        return True

    def _describe(self, name: str, stamp: Stamp, needed: str | None) -> Entry:
        try:
            return self._own(name, stamp, needed)
        except InputError:
            if needed in (None, "measurement") and self._is_raw(name):
                return Entry(name, stamp, "measurement")
            raise

    def _own(self, name: str, stamp: Stamp, needed: str | None) -> Entry:
        with self.workspace.open(name, needed) as file:
            kind = needed or hdf5.kind_of(file)
            if kind == "result":
                summary = summarise(ResultFile(file))
                return Entry(name, stamp, kind, image_shape=summary.shape[1:], summary=summary)
            if kind in ("guide", "calibration"):
                match hdf5.read_provenance(file):
                    case {"inputs": {"prior": {"name": str(prior)}}}:
                        return Entry(name, stamp, kind, prior=prior)
            if kind == "prior" and _serves_any_size(file):
                return Entry(name, stamp, kind)
            node = hdf5.group(file, "operator") if kind == "measurement" else file
            return Entry(name, stamp, kind, image_shape=hdf5.image_shape(node) if "image_shape" in node.attrs else ())

    def _rejection(self, name: str, stamp: Stamp) -> Entry:
        with about(name), reading("text"), self.workspace.path(name).open(encoding="utf-8", errors="replace") as file:
            return Entry(name.removesuffix(_REASON), stamp, "set aside", file.read(_REASON_LENGTH).strip())


def _serves_any_size(prior: h5py.File) -> bool:
    match json.loads(hdf5.text(prior, "architecture")):
        case {"kind": "grid"}:
            return True
    return False
