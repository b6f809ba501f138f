"""Keep compiled code between runs of the command, in a folder that only this user can write."""

import contextlib
import os
import warnings
from pathlib import Path

import platformdirs

from likelab.cli.wiring import say

MAX_BYTES = 100_000_000
ENTRIES = "jit_*-cache"


def cache_folder() -> Path | None:
    """The folder, made ready and brought within its size. None if there is no safe one, or LIKELAB_CACHE is off."""
    setting = os.environ.get("LIKELAB_CACHE", "")
    if setting.lower() in ("off", "0", "false", "no"):
        return None
    folder = Path(setting).expanduser() if setting else platformdirs.user_cache_path("likelab", appauthor=False)
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder):
            _trim(folder)
            return folder.resolve()
    if setting:
        say(f"Warning: no cache is kept, because LIKELAB_CACHE={setting} is not a folder that only you can write.")
    return None


def _is_private(folder: Path) -> bool:
    """The entries are machine code, so whoever can write them can run anything as this user."""
    status = folder.stat()
    # On Windows the user's own folders are private, and these bits mean nothing.
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _trim(folder: Path) -> None:
    """Delete the oldest entries. JAX's own limit stops all caching for good once a run is killed while it writes."""
    entries = {path: path.stat() for path in folder.glob(ENTRIES)}
    total = 0
    for path in sorted(entries, key=lambda path: entries[path].st_mtime, reverse=True):
        total += entries[path].st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


def use_cache() -> None:
    """Tell JAX, which reads its environment when it is imported. A user's own setting of JAX's cache stands."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := cache_folder()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        # An entry that cannot be read or written is compiled afresh, which needs no action from the user.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
