"""Runs untrusted Python under bubblewrap: no network, no keys, none of the user's files."""

import asyncio
import contextlib
import json
import os
import shutil
import struct
import sys
import sysconfig
from functools import cache
from pathlib import Path

from pytest_llmeval.files import excerpt
from pytest_llmeval.metrics.base import CannotScore
from pytest_llmeval.metrics.code.steps import Step
from pytest_llmeval.metrics.judging.material import in_project

_REFUSAL = "no sandbox can be made, so the code was not run: {}"
_FOLDER_BYTES = 64 << 20
_MAX_REPORT = 1 << 20
_WAITING = 3  # times the limit on CPU time that may pass on the clock, as on a busy machine
_SYSTEM = ("/usr/lib", "/usr/lib64", "/usr/share/zoneinfo", "/lib", "/lib64", "/etc/ld.so.cache")
# By machine: its audit number, `clone`, and the calls that are refused. Those start a process or
# hold memory outside the limit (fork, vfork, unshare, memfd_create, shmget, msgget), or reach
# the user's keyring (add_key, request_key, keyctl).
_CALLS = {
    "x86_64": (0xC000003E, 56, (57, 58, 272, 319, 29, 68, 248, 249, 250)),
    "aarch64": (0xC00000B7, 220, (97, 279, 194, 186, 217, 218, 219)),
}
_EVERYWHERE = (425, 435, 447)  # io_uring_setup, clone3, memfd_secret


async def run(
    steps: list[Step], job: dict[str, object], seconds: float, memory_mb: int
) -> list[str] | str:
    """What went wrong in each step, if anything; or why they did not all run."""
    mark = os.urandom(16).hex()
    job = job | {"steps": steps, "mark": mark, "seconds": seconds, "memory": memory_mb << 20}
    async with _cores():
        report, errors, status = await _execute(json.dumps(job).encode(), seconds)
    lines = [line.removeprefix(mark) for line in report.split("\n")[:-1] if line.startswith(mark)]
    said: list[str] = list(map(json.loads, lines))
    match said:
        case []:
            raise CannotScore(_REFUSAL.format(excerpt(errors, 300) or "it did not start."))
        case [unmet] if unmet:
            raise CannotScore(f"the tests cannot start: {unmet}. Install it beside llmeval.")
        case ["", "", *problems, ""] if len(problems) == len(steps) and status == 0:
            return problems
    if status is None or status == 128 + 24:  # SIGXCPU
        return f"stopped at the limit of {seconds:g} s"
    return (not status and said[-1]) or f"the code ended before its tests did, with status {status}"


@cache
def _cores() -> asyncio.Semaphore:
    return asyncio.Semaphore(os.cpu_count() or 1)


async def _execute(job: bytes, seconds: float) -> tuple[str, str, int | None]:
    command, rules = _command(in_project(".").resolve()), _system_call_filter()
    filter_end, writing = os.pipe()
    try:
        with open(writing, "wb") as pipe:  # noqa: PTH123
            pipe.write(rules)
        process = await asyncio.create_subprocess_exec(
            command[0],
            *("--seccomp", str(filter_end)),
            *command[1:],
            env={},  # bubblewrap's own environment can be read from inside
            pass_fds=[filter_end],
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
    finally:
        os.close(filter_end)
    assert process.stdin and process.stdout and process.stderr
    report, code = b"", None
    try:
        process.stdin.write(job)
        process.stdin.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(30) as limit:
                while len(report) < _MAX_REPORT and (chunk := await process.stdout.read(1 << 16)):
                    if not report:  # the runner has started
                        limit.reschedule(asyncio.get_running_loop().time() + seconds * _WAITING)
                    report += chunk
                code = await process.wait()
    finally:
        if process.returncode is None:
            process.kill()
        _, errors = await process.communicate()
    return report.decode(errors="replace"), errors.decode(errors="replace"), code


@cache
def _command(project: Path) -> list[str]:
    if sys.platform != "linux" or not (bwrap := shutil.which("bwrap")):
        remedy = "it takes Linux and bubblewrap 0.7 or later, as from `apt install bubblewrap`."
        raise CannotScore(_REFUSAL.format(remedy))
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    visible = [
        *map(Path, _SYSTEM),
        python,
        *(python.parents[1] / name for name in ("lib", "lib64")),
    ]
    mounts = [part for path in visible for part in ("--ro-bind-try", path, path)]
    if any(project.is_relative_to(path) for path in visible):
        mounts += ["--tmpfs", project, "--remount-ro", project]
    environment = {
        "HOME": "/sandbox",
        "TMPDIR": "/sandbox",
        "PYTHONPATH": "/packages",
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        # Each thread reserves address space, which is what the memory limit counts.
        "MALLOC_ARENA_MAX": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    command = [
        *(bwrap, "--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"),
        *(part for pair in environment.items() for part in ("--setenv", *pair)),
        *mounts,
        *("--ro-bind-try", sysconfig.get_path("purelib"), "/packages"),
        *("--ro-bind", Path(__file__).with_name("sandbox_runner.py"), "/runner.py"),
        *("--dev", "/dev", "--remount-ro", "/dev"),
        *("--size", _FOLDER_BYTES, "--tmpfs", "/sandbox", "--chdir", "/sandbox"),
        *("--remount-ro", "/", python, "-B", "/runner.py"),
    ]
    return list(map(str, command))


@cache
def _system_call_filter() -> bytes:
    """A seccomp program that allows threads but no processes, so that one limit bounds it all."""
    if (machine := os.uname().machine) not in _CALLS:
        raise CannotScore(_REFUSAL.format(f"it takes {' or '.join(_CALLS)}, not {machine}."))
    audit, clone, refused = _CALLS[machine]
    load, equals, at_least, has_bits, answer = 0x20, 0x15, 0x35, 0x45, 0x06
    # On ENOSYS, the C library falls back from clone3 to clone, whose flags a filter can read.
    allow, refuse = (answer, 0, 0, 0x7FFF0000), (answer, 0, 0, 0x00050000 | 38)
    program = [(load, 0, 0, 4), (equals, 1, 0, audit), refuse, (load, 0, 0, 0)]
    program += [(at_least, 0, 1, 0x40000000), refuse]  # the x32 numbers
    for call in (*refused, *_EVERYWHERE):
        program += [(equals, 0, 1, call), refuse]
    clone_thread = 0x10000
    program += [
        (equals, 0, 3, clone),
        (load, 0, 0, 16),
        (has_bits, 1, 0, clone_thread),
        refuse,
        allow,
    ]
    return b"".join(struct.pack("HBBI", *step) for step in program)
