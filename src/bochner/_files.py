"""Writing a file whole or not at all."""

import os
import signal
import stat
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is complete. Any failure keeps the old."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():  # a device or a pipe cannot be replaced
        with target.open("wb") as stream:
            yield stream
        return
    draft = target.with_name(f".bochner-{uuid.uuid4().hex}.tmp")
    try:
        with _removed_if_terminated(draft):
            with draft.open("xb") as stream:
                if target.exists():  # before any content, which may be private
                    draft.chmod(stat.S_IMODE(target.stat().st_mode))
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _removed_if_terminated(draft: Path) -> Iterator[None]:
    """A signal to end the process skips `finally`. One that the program handles is left alone."""

    def end(number: int, _: Any) -> None:
        draft.unlink(missing_ok=True)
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
        for each in taken:
            signal.signal(each, signal.SIG_DFL)
