"""One process at a time in a folder."""

import errno
import fcntl
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from pacsrnet.errors import InputError

log = logging.getLogger(__name__)
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
"""What Lustre and NFS answer where they are mounted without locks."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder against other processes. A POSIX lock dies with its process and is not passed to forks.

    Without locks, the file names its holder, which only a process on the same machine can check.
    """
    folder.mkdir(parents=True, exist_ok=True)
    busy = InputError(f"Another process is running in {folder}. Wait for it, or use another --run-dir.")
    with (folder / ".lock").open("a+") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError) as error:
            raise busy from error
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            file.seek(0)
            if _is_alive(file.read()):
                raise busy from error
            log.warning("%s is on a file system without locks. Start no second run in it from another machine.", folder)
        file.truncate(0)
        print(_holder(os.getpid()), end="", file=file, flush=True)
        try:
            yield
        finally:
            file.truncate(0)


def is_locked(folder: Path) -> bool:
    """Whether another process holds the folder. Asking releases this process's own lock on it."""
    try:
        with (folder / ".lock").open() as file:
            try:
                os.lockf(file.fileno(), os.F_TEST, 0)
            except OSError as error:
                return _is_alive(file.read()) if error.errno in _NO_LOCKS else True
    except OSError:
        return False
    return False


def _holder(pid: int) -> str:
    return f"{socket.gethostname()} {pid} {psutil.Process(pid).create_time():.0f}"


def _is_alive(holder: str) -> bool:
    with suppress(IndexError, ValueError, psutil.Error):
        pid = int(holder.split()[1])
        return holder == _holder(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
