"""Writing a file whole or not at all, one process at a time, and only over one of its kind."""

import hashlib
import os
import re
import signal
import stat
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from bochner._errors import InputError

SKETCH, MODEL, PAGE = "a sketch", "a model", "a web page"
_SAVED = {b"Sketch": SKETCH, b"Aligner": "an aligner"}  # by how the name of the class ends
_SIGNATURES = {
    rb"PAR1": "a Parquet table",
    rb"\x89PNG|%PDF|<\?xml|<svg": "a picture or a document",
    rb"(?i)\s*<(!doctype )?html": PAGE,
    rb"[^\0]*\0": "a file of another program",
    rb"": "a text file",
}


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Keep Bochner's other processes and threads from writing a file, while this one updates it.

    Wrap the `load` and the `save` of an update in it, so that two jobs that overlap take turns.
    The lock ends with its process, however that ends.

    Examples
    --------
    >>> import tempfile
    >>> import bochner as bo
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bo.save(bo.sketch(range(50)), path := f"{folder}/all.sketch")
    ...     with bo.locked(path):
    ...         total = bo.load(path)
    ...         bo.save(total.merge(bo.sketch(range(30), like=total)), path)
    ...     bo.load(path).n_rows
    80
    """
    from filelock import FileLock

    if _is_device(path):
        yield
        return
    name = _beside(path, "lock")
    name.parent.stat()  # FileLock would make a folder that is missing
    with FileLock(name, is_singleton=True) as lock:
        try:
            yield
        finally:
            if lock.lock_counter == 1:
                with suppress(OSError):  # Windows keeps a file that is open
                    name.unlink()  # whoever waits for it sees that it is gone, and makes another


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is complete. Any failure keeps the old."""
    target, draft = Path(path).resolve(), _beside(path, "tmp")
    if _is_device(path):
        with open(path, "wb") as stream:
            yield stream
        return
    try:
        with locked(path), _removed_afterwards(draft, _beside(path, "lock")):
            draft.unlink(missing_ok=True)  # of a process that was killed
            with draft.open("xb") as stream:
                if target.exists():  # before any content, which may be private
                    draft.chmod(stat.S_IMODE(target.stat().st_mode))
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            check_kind(path, _kind_of(draft))
            draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def check_kind(path: str | os.PathLike[str], kind: str | None) -> None:
    """Refuse to write one kind of file over another."""
    if (old := _kind_of(Path(path))) not in (None, kind):
        raise InputError(
            f"{os.fspath(path)!r} is {old}, and {kind or 'nothing'} would replace it. Choose "
            "another name for the output, or delete that file first."
        )


def is_saved(path: str) -> bool:
    """Tell our files, whatever their name and even if cut short, by their first zip member."""
    if not Path(path).is_file():
        return False
    with open(path, "rb") as stream:
        start = stream.read(64)
    return start.startswith(b"PK") and b".npy" in start


def _kind_of(path: Path) -> str | None:
    """Go by the content. A file that is absent, empty or a damaged save has nothing to lose."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        start = stream.read(512)
    if re.match(rb"(?s)PK\x03\x04.{26}(0|header)\.npy", start):
        try:
            with zipfile.ZipFile(path) as archive:
                named = re.search(rb'"type": "\w*?(Sketch|Aligner|)"', archive.read("header.npy"))
            return _SAVED.get(named[1], MODEL) if named else None
        except zipfile.BadZipFile:
            return None
        except KeyError:  # NumPy's own archive of numbered arrays
            pass
    return next(k for mark, k in _SIGNATURES.items() if re.match(mark, start)) if start else None


def _is_device(path: str | os.PathLike[str]) -> bool:
    """A device or a pipe can be neither replaced nor locked."""
    return os.path.exists(path) and not os.path.isfile(path)


def _beside(path: str | os.PathLike[str], suffix: str) -> Path:
    """Name a hidden file that belongs to `path`, however long its own name is."""
    target = Path(path).resolve()
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    return target.with_name(f".bochner-{digest}.{suffix}")


@contextmanager
def _removed_afterwards(draft: Path, lock: Path) -> Iterator[None]:
    """A signal to end the process skips `finally`. One that the program handles is left alone."""

    def end(number: int, _: Any) -> None:
        for each in (draft, lock):
            with suppress(OSError):
                each.unlink()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    may_handle = threading.current_thread() is threading.main_thread()
    endings = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    taken = [each for each in endings if may_handle and signal.getsignal(each) == signal.SIG_DFL]
    for each in taken:
        signal.signal(each, end)
    try:
        yield
    finally:
        draft.unlink(missing_ok=True)
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
