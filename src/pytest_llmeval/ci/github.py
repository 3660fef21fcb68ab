"""GitHub's REST API, for one repository: by default, the workflow's own."""

import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import requests

from pytest_llmeval.ci.event import Pull, variable
from pytest_llmeval.ci.workflow_commands import log
from pytest_llmeval.errors import LlmevalError
from pytest_llmeval.files import excerpt

T = TypeVar("T")
TOKEN = "LLMEVAL_GITHUB_TOKEN"
ATTEMPTS = 3
MAX_WAIT = 90  # seconds in all: a check must not hang on a comment
MAX_PAGES = 100


class GitHubError(LlmevalError):
    def __init__(self, message: str, status: int = 0, wait: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.wait = wait  # seconds until another try makes sense; None if it never does


class User(msgspec.Struct):
    login: str
    type: str = ""


class _Comparison(msgspec.Struct):
    status: str


class GitHub:
    def __init__(self, repository: str | None = None) -> None:
        if not (token := os.environ.get(TOKEN, "").strip()):
            raise GitHubError("there is no token. Give the action its github-token input.")
        self.api = variable("GITHUB_API_URL").rstrip("/")
        self.repository = f"{self.api}/repos/{repository or variable('GITHUB_REPOSITORY')}"
        self._token, self._session = token, requests.Session()
        self._session.headers.update(
            {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        )

    def get(self, path: str, kind: type[T], **query: str) -> T:
        """Here and below, `path` starts at the repository."""
        return _read(self._send("GET", f"{self.repository}/{path}", params=query), kind)

    def change(self, method: str, path: str, **body: str) -> None:
        self._send(method, f"{self.repository}/{path}", json=body or None)

    def items(self, path: str, kind: type[list[T]], **query: str) -> Iterator[T]:
        url, params = f"{self.repository}/{path}", {"per_page": "100", **query}
        for _ in range(MAX_PAGES):
            page = self._send("GET", url, params=params)
            yield from _read(page, kind)
            if (following := page.links.get("next", {}).get("url")) is None:
                return
            if not following.startswith(f"{self.api}/"):
                raise GitHubError("the next page is on another host, which gets no token.")
            url, params = following, {}
        raise GitHubError(f"{path} has more than {MAX_PAGES} pages.")

    def login(self) -> str | None:
        """Whose personal token this is. An app's, such as the workflow's own, is refused here."""
        try:
            return _read(self._send("GET", f"{self.api}/user"), User).login
        except GitHubError as error:
            if error.wait is None:
                return None
            raise

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _send(self, method: str, url: str, **more: Any) -> requests.Response:
        try:
            response = self._session.request(method, url, auth=self._authorize, timeout=20, **more)
        except requests.RequestException as error:
            raise GitHubError(f"GitHub gave no answer ({type(error).__name__}).", wait=1) from None
        if not response.ok:
            raise _refusal(response)
        return response


def _read(response: requests.Response, kind: type[T]) -> T:
    try:
        return msgspec.convert(response.json(), kind)
    except ValueError as error:
        raise GitHubError(
            f"GitHub gave no usable answer ({excerpt(str(error))}).", wait=1
        ) from None


def _refusal(response: requests.Response) -> GitHubError:
    status, headers = response.status_code, response.headers
    if status in (403, 429) and (wait := _rate_limit(response)) is not None:
        return GitHubError(f"GitHub's rate limit lasts another {wait:.0f} s.", status, wait)
    said = f": {excerpt(response.text, 200)}" if "json" in headers.get("content-type", "") else "."
    remedy = f" Give the job `{_permission(response)}`." if status == 403 else ""
    wait = 1 if status >= 500 else None
    return GitHubError(f"GitHub answered {status}{said}{remedy}", status, wait)


def _permission(response: requests.Response) -> str:
    area = "pull-requests" if re.search(r"/(pulls|issues)\b", response.url) else "contents"
    return f"{area}: {'read' if response.request.method == 'GET' else 'write'}"


def _rate_limit(response: requests.Response) -> float | None:
    """The wait that GitHub's docs ask for. Only this tells a rate limit from a lack of rights."""
    headers = response.headers
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return float(seconds)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    return 60 if response.status_code == 429 or "rate limit" in response.text.lower() else None


def patiently(task: Callable[[GitHub], T], repository: str | None = None) -> T:
    """Try a whole task again, not one request: a POST that failed may still have been done."""
    github, left = GitHub(repository), float(MAX_WAIT)
    for attempt in range(1, ATTEMPTS):
        try:
            return task(github)
        except GitHubError as error:
            if error.wait is None or (left := left - error.wait * attempt) < 0:
                raise
            log(f"{error} Trying again.")
            time.sleep(error.wait * attempt)
    return task(github)


def pull_request(number: int) -> Pull:
    return patiently(lambda github: github.get(f"pulls/{number}", Pull))


def comparison(branch: str, commit: str) -> str:
    """Whether the commit is ahead of the branch, behind it, identical or diverged."""
    path = f"compare/{quote(branch)}...{commit}"
    return patiently(lambda github: github.get(path, _Comparison)).status
