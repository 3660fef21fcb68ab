"""GitHub's REST API, for one repository."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import requests

from pytest_llmeval.ci.event import variable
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


class GitHub:
    def __init__(self) -> None:
        if not (token := os.environ.get(TOKEN, "").strip()):
            raise GitHubError("there is no token. Give the action its github-token input.")
        self.api = variable("GITHUB_API_URL").rstrip("/")
        self.repository = f"{self.api}/repos/{variable('GITHUB_REPOSITORY')}"
        self._token, self._session = token, requests.Session()
        self._session.headers.update(
            {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        )

    def call(self, method: str, path: str, **body: str) -> Any:
        """`path` starts at the repository."""
        return self._send(method, f"{self.repository}/{path}", json=body or None)[0]

    def items(self, path: str, **query: str) -> Iterator[Any]:
        url, params = f"{self.repository}/{path}", {"per_page": "100", **query}
        for _ in range(MAX_PAGES):
            page, following = self._send("GET", url, params=params)
            yield from page
            if following is None:
                return
            if not following.startswith(f"{self.api}/"):
                raise GitHubError("the next page is on another host, which gets no token.")
            url, params = following, {}
        raise GitHubError(f"{path} has more than {MAX_PAGES} pages.")

    def login(self) -> str | None:
        """Whose personal token this is. An app's, such as the workflow's own, is refused here."""
        try:
            return str(self._send("GET", f"{self.api}/user")[0]["login"])
        except GitHubError as error:
            if error.wait is None:
                return None
            raise

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _send(self, method: str, url: str, **more: Any) -> tuple[Any, str | None]:
        """The answer, and the address of its next page."""
        try:
            response = self._session.request(method, url, auth=self._authorize, timeout=20, **more)
            if not response.ok:
                raise _refusal(response)
            answer = response.json() if response.content else None
        except requests.RequestException as error:
            problem = f"GitHub gave no usable answer ({type(error).__name__})."
            raise GitHubError(problem, wait=1) from None
        return answer, response.links.get("next", {}).get("url")


def _refusal(response: requests.Response) -> GitHubError:
    status, headers = response.status_code, response.headers
    if status in (403, 429) and (wait := _rate_limit(response)) is not None:
        return GitHubError(f"GitHub's rate limit lasts another {wait:.0f} s.", status, wait)
    said = f": {excerpt(response.text, 200)}" if "json" in headers.get("content-type", "") else "."
    right = "contents: read" if "/compare/" in response.url else "pull-requests: write"
    remedy = f" Give the job `{right}`." if status == 403 else ""
    wait = 1 if status >= 500 else None
    return GitHubError(f"GitHub answered {status}{said}{remedy}", status, wait)


def _rate_limit(response: requests.Response) -> float | None:
    """The wait that GitHub's docs ask for. Only this tells a rate limit from a lack of rights."""
    headers = response.headers
    if (seconds := headers.get("retry-after", "")).isdecimal():
        return float(seconds)
    reset = headers.get("x-ratelimit-reset", "")
    if headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    return 60 if response.status_code == 429 or "rate limit" in response.text.lower() else None


def patiently(task: Callable[[GitHub], T]) -> T:
    """Try a whole task again, not one request: a POST that failed may still have been done."""
    github, left = GitHub(), float(MAX_WAIT)
    for attempt in range(1, ATTEMPTS):
        try:
            return task(github)
        except GitHubError as error:
            if error.wait is None or (left := left - error.wait * attempt) < 0:
                raise
            log(f"{error} Trying again.")
            time.sleep(error.wait * attempt)
    return task(github)
