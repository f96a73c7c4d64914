"""Inter-process communication on one machine, outside the database."""

import hashlib
import mmap
import os
import tempfile
from pathlib import Path

from qdepot.errors import Invalid


def get_shared_directory(name: str, *, on_disk: bool = False) -> Path:
    """Prefer /dev/shm, since a write to a memory-mapped file on a full disk raises SIGBUS."""
    use_shm = not on_disk and "TMPDIR" not in os.environ and os.access("/dev/shm", os.W_OK)
    root = Path("/dev/shm" if use_shm else tempfile.gettempdir(), f"qdepot-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    if root.lstat().st_uid != os.getuid():
        raise Invalid(f"{root} belongs to another user. Remove it, or set TMPDIR.")
    directory = root / hashlib.sha256(name.encode()).hexdigest()[:16]
    directory.mkdir(exist_ok=True)
    return directory


class ChangeToken:
    """Eight bytes of shared memory, randomized when a policy changes. A read needs no system call."""

    def __init__(self, path: Path) -> None:
        with path.open("a+b", buffering=0) as file:
            if not file.tell():
                file.write(bytes(8))
            self._memory = mmap.mmap(file.fileno(), 8)

    def signal_change(self) -> None:
        self._memory[:] = os.urandom(8)

    def get_value(self) -> bytes:
        return self._memory[:]
