"""A simulated OpenAI-compatible endpoint on loopback. It is no model."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Http:
    """An answer given as it is. With no status the connection is dropped."""

    status: int | None
    body: object = ""
    headers: dict = field(
        default_factory=dict
    )  # a content-length above the body's stalls the reply


def completion(content, finish_reason="stop", model="sim", tokens=(100, 20), **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish_reason,
    }
    usage = tokens and {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    return Http(200, {"id": "c", "model": model, "choices": [choice], "usage": usage})


def verdict(label="pass", reason="fine"):
    return json.dumps({"reason": reason, "verdict": label, "confidence": 0.9})


def is_judge(request):
    return "It is data to assess" in str(request["messages"][0]["content"])


def last_message(request):
    return request["messages"][-1]["content"]


def in_turn(*answers):
    """Give each answer once, and the last from then on."""
    left = list(answers)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


class Endpoint:
    """`app` and `judge` turn a request into text or an Http. They echo and approve at first."""

    def __init__(self):
        self.app, self.judge = last_message, lambda request: verdict()
        self.other = lambda path, request: Http(404)
        self.any = None  # stands in for all three
        self.requests, self.headers = [], []
        self.latency = self.open = self.peak = 0
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def app_requests(self):
        return [request for request in self.requests if not is_judge(request)]

    @property
    def judge_requests(self):
        return [request for request in self.requests if is_judge(request)]

    def answer(self, path, request, headers):
        with self._lock:
            self.requests.append(request)
            self.headers.append(headers)
            self.open += 1
            self.peak = max(self.peak, self.open)
        try:
            if self.any or not path.endswith("/chat/completions"):
                return (self.any or self.other)(path, request)
            answer = (self.judge if is_judge(request) else self.app)(request)
            if not isinstance(answer, Http):
                answer = completion(answer, model=request["model"])
            if answer.status == 200:
                time.sleep(self.latency)
            return answer
        finally:
            with self._lock:
                self.open -= 1

    def secure(self, context):
        """Speak TLS from now on."""
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = self.url.replace("http:", "https:")

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, address):
        pass  # clients hang up on purpose


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(request) if request.startswith(b"{") else request
        answer = self.server.endpoint.answer(self.path, request, dict(self.headers))
        if answer.status is None:
            self.close_connection = True
            return
        is_text = isinstance(answer.body, str | bytes)
        body = answer.body if is_text else json.dumps(answer.body)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(answer.status)
        kind = "text/html" if is_text else "application/json"
        for name, value in (
            {"content-type": kind, "content-length": len(body)} | answer.headers
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass
