"""How many workers fit in memory."""

from contextlib import suppress
from pathlib import Path

_SHARE = 0.8  # of the free memory
_AT_LEAST = 16 << 20  # bytes that a worker comes to use, however little it has used so far
_CGROUP = Path("/sys/fs/cgroup")


def available() -> float:
    """Bytes that workers may take. A container has less than its host says."""
    import psutil

    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there is no limit
        limit = int((_CGROUP / "memory.max").read_text())
        counts = dict(line.split() for line in (_CGROUP / "memory.stat").read_text().splitlines())
        free = min(free, limit - int(counts.get("anon", 0)))
    return float(free * _SHARE)


def used_by(pid: int) -> int:
    """What it shares with no other process, which is what one more like it will take."""
    import psutil

    with suppress(psutil.Error):
        return max(int(psutil.Process(pid).memory_full_info().uss), _AT_LEAST)
    return _AT_LEAST
