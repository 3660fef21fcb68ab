"""A stand-in for GitHub's REST API on loopback, which pages and refuses as its docs say."""

import itertools
import json
import re
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from support.endpoint import Http

REPOSITORY = "acme/shop"
BOT = {"login": "github-actions[bot]", "type": "Bot"}
FORBIDDEN = Http(403, {"message": "Resource not accessible by integration"})
NOT_FOUND = Http(404, {"message": "Not Found"})


class Server:
    """Hands each request to `answer(method, path, body, headers)`, which returns an Http."""

    def __init__(self, answer):
        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                sent = self.rfile.read(int(self.headers.get("content-length", 0)))
                reply = answer(self.command, self.path, json.loads(sent or "null"), self.headers)
                body = (
                    reply.body if isinstance(reply.body, str) else json.dumps(reply.body)
                ).encode()
                self.send_response(reply.status)
                standard = {"content-type": "application/json", "content-length": len(body)}
                for name, value in (standard | reply.headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_POST = do_PATCH = do_DELETE = handle_any

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Api(Server):
    """It knows one pull request, number 7. The token "write" may write, and "read" may not."""

    def __init__(self):
        super().__init__(self._answer)
        self.url = f"http://{self.address}"
        self.pull, self.comments, self.calls = {}, [], []
        self.events, self.pushes, self.runs = [], [], []  # each with the oldest first
        self.interfere = lambda method, path: None  # may return an Http to answer with instead
        self._seconds = itertools.count()
        self.compare = None  # gives the status of a comparison of two refs

    def add_comment(self, body, user=BOT):
        self.comments.append({"id": 1000 + len(self.comments), "body": body, "user": user})
        return self.comments[-1]

    def now(self):
        return f"{datetime(2027, 1, 1) + timedelta(seconds=next(self._seconds)):%Y-%m-%dT%H:%M:%SZ}"

    def note(self, event, label=None):
        """An entry in the pull request's history."""
        entry = {"event": event, "created_at": self.now()}
        self.events.append(entry | ({"label": {"name": label}} if label else {}))

    def _answer(self, method, address, body, headers):
        url = urlsplit(address)
        path, query = url.path.removeprefix(f"/repos/{REPOSITORY}/"), dict(parse_qsl(url.query))
        self.calls.append((method, path, query.get("page")))
        token = headers.get("authorization", "").removeprefix("Bearer ")
        if token not in ("read", "write", "personal"):
            return Http(401, {"message": "Bad credentials"})
        if answer := self.interfere(method, path):
            return answer
        if path == "/user":
            return Http(200, {"login": "owner"}) if token == "personal" else FORBIDDEN
        if method != "GET" and token == "read":
            return FORBIDDEN
        if body and len(body["body"]) > 65536:
            return Http(422, {"message": "Body is too long (maximum is 65536 characters)"})
        if url.path.endswith("/activity"):  # of the repository that holds the branch
            head = self.pull["head"]
            asked = url.path, query["ref"]
            if asked == (
                f"/repos/{head['repo']['full_name']}/activity",
                f"refs/heads/{head['ref']}",
            ):
                return self._page(self.pushes[::-1], url.path, query)
        match method, *path.split("/"):
            case "GET", "pulls", "7":
                return Http(200, self.pull)
            case "GET", "compare", *_:
                refs = unquote(path).removeprefix("compare/").split("...")
                return Http(200, {"status": self.compare(*refs)})
            case "GET", "pulls":
                found = [self.pull] if self.pull["head"]["label"] == query["head"] else []
                return self._page(found, url.path, query)
            case "GET", "issues", "7", "events":
                return self._page(self.events, url.path, query)
            case "GET", "actions", "workflows", "1", "runs":
                found = [run for run in self.runs[::-1] if run["head_sha"] == query["head_sha"]]
                return Http(200, {"total_count": len(found), "workflow_runs": found})
            case "GET", "issues", "7", "comments":
                return self._page(self.comments, url.path, query)
            case "POST", "issues", "7", "comments":
                user = {"login": "owner", "type": "User"} if token == "personal" else BOT
                return Http(201, self.add_comment(body["body"], user))
            case "PATCH", "issues", "comments", number if re.fullmatch(r"1\d{3}", number):
                (comment := self.comments[int(number) - 1000]).update(body)
                return Http(200, comment)
            case "DELETE", "issues", "7", "labels", name:
                if (label := {"name": unquote(name)}) in self.pull["labels"]:
                    self.pull["labels"].remove(label)
                    self.note("unlabeled", label["name"])
                    return Http(200, self.pull["labels"])
        return NOT_FOUND

    def _page(self, items, path, query):
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        links = {"prev": page - 1} if page > 1 else {}
        links |= {"next": page + 1} if page * size < len(items) else {}
        header = ", ".join(
            f'<{self.url}{path}?{urlencode(query | {"page": number})}>; rel="{relation}"'
            for relation, number in links.items()
        )
        return Http(200, items[(page - 1) * size : page * size], {"link": header} if header else {})
