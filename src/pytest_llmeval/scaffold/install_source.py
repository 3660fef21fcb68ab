"""From where a runner installs llmeval. Never by name: on PyPI such names are strangers'."""

import base64
import hashlib
import io
import json
import re
import zipfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import SplitResult, urlsplit
from urllib.request import url2pathname

from pytest_llmeval.errors import InputError
from pytest_llmeval.files import read_bytes
from pytest_llmeval.project import relative
from pytest_llmeval.runs.sources import git

DISTRIBUTION = "pytest-llmeval-gate"


@dataclass(frozen=True)
class Source:
    location: str  # a URL, or a path from the project's root
    wheel: bytes | None = None  # to be written there


def find_source(given: str | None, root: Path, top: Path, folder: Path) -> Source:
    """What was `given`, or else whence this copy came. A runner sees only the repository at
    `top`, so a copy from elsewhere on this machine goes into `folder` as a wheel."""
    try:
        url = urlsplit(given or _origin())
    except ValueError as error:
        raise InputError(f"the source is no URL ({error}). Correct --source.") from None
    if url.scheme and url.hostname and url.scheme != "file":
        return Source(_remote(url))
    path = Path(url2pathname(url.path) if url.scheme == "file" else given or url.geturl())
    path = (root / path).resolve()
    is_wheel = path.suffix == ".whl" and path.is_file()
    if given and not (is_wheel or (path / "pyproject.toml").is_file()):
        raise InputError(
            "--source takes a URL such as git+https://HOST/OWNER/REPO@COMMIT, a wheel, or a "
            "folder with llmeval's source. A bare name would install a stranger's package."
        )
    if (
        not is_wheel
        and path != top
        and path.is_relative_to(top)
        and (given or _is_tracked(path, top))
    ):
        return Source(_from(root, path))
    if given and not is_wheel:
        raise InputError(
            "is outside the repository, where a runner cannot see it. Give --source a git URL or "
            "a wheel, or leave it out to copy the installed llmeval in.",
            path,
        )
    name, wheel = (path.name, read_bytes(path)) if given else _installed_wheel()
    return Source(_from(root, folder / name), wheel)


def _origin() -> str:
    """The installer's record of a direct install, in the format of PEP 610."""
    record = json.loads(metadata.distribution(DISTRIBUTION).read_text("direct_url.json") or "{}")
    url = record.get("url", "")
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if inner := record.get("subdirectory"):
        url += f"#subdirectory={inner}"
    return str(url)


def _remote(url: SplitResult) -> str:
    if url.password or url.query or (url.username and "ssh" not in url.scheme):
        raise InputError(
            "the source's URL holds a login or a query, which would be committed. Give --source "
            "a URL without one, or a wheel."
        )
    text = url.geturl()
    if re.search(r"\s", text):
        raise InputError("the source's URL holds a space. Write it as %20.")
    is_archive = url.path.endswith((".whl", ".tar.gz", ".zip"))
    return text if is_archive or "+" in url.scheme else f"git+{text}"


def _is_tracked(path: Path, top: Path) -> bool:
    """Whether a checkout would hold this folder: a clone inside the repository is left out."""
    return bool(git(top, "ls-files", "--", str(path / "pyproject.toml")))


def _from(root: Path, path: Path) -> str:
    name = relative(path, root)
    return name if name.startswith("../") else f"./{name}"


def _installed_wheel() -> tuple[str, bytes]:
    """The running package, packed again. It works for an editable install too."""
    installed, package = metadata.distribution(DISTRIBUTION), Path(__file__).parents[1]
    stem = f"{DISTRIBUTION.replace('-', '_')}-{installed.version}"
    files = {
        relative(path, package.parent): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    for name in ("METADATA", "WHEEL", "entry_points.txt", "licenses/LICENSE"):
        files[f"{stem}.dist-info/{name}"] = (installed.read_text(name) or "").encode()
    record = f"{stem}.dist-info/RECORD"
    rows = [f"{name},sha256={_hash(data)},{len(data)}\n" for name, data in files.items()]
    files[record] = "".join([*rows, f"{record},,\n"]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        for name, data in files.items():
            wheel.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return f"{stem}-py3-none-any.whl", packed.getvalue()


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
