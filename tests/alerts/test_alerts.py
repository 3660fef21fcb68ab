"""Alerts, as a webhook and an SMTP server on loopback receive them."""

import base64
import email
import email.policy
import hmac
import json
import re
import socket
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from aiosmtpd.controller import Controller
from support.endpoint import Http
from support.github import Server
from support.runs import TEST, report_of

from pytest_llmeval.alerts import delivery
from pytest_llmeval.alerts.events import alert
from pytest_llmeval.alerts.message import Message
from pytest_llmeval.config.ci import AlertSettings
from pytest_llmeval.project import new_run_id
from pytest_llmeval.runs.records import Usage
from pytest_llmeval.runs.report import write_report
from pytest_llmeval.runs.verdict import Budget, Comparison, Verdict


class Webhook(Server):
    def __init__(self):
        super().__init__(self._answer)
        self.received, self.paths, self.reply = [], [], Http(200, {})
        self.url = f"json://{self.address}/s3cr3t-path"

    def _answer(self, method, path, body, headers):
        self.paths.append(path)
        self.received += [body] * (self.reply.status == 200)
        return self.reply

    def headlines(self):
        return [body["title"].partition(": ")[2] for body in self.received]


@pytest.fixture
def webhook(monkeypatch):
    for name in ("GITHUB_ACTIONS", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"):
        monkeypatch.delenv(name, raising=False)
    server = Webhook()
    yield server
    server.close()


@pytest.fixture
def mailbox():
    class Box(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    box = Box()
    box.url = f"mailto://127.0.0.1:{port}?from=gate@shop.example&to=team@shop.example"
    server = Controller(box, hostname="127.0.0.1", port=port, server_hostname="localhost")
    server.start()
    yield box
    server.stop()


def run(verdict, metric="equals", cost=0.0, latency=0.1, reason="it fell"):
    report = report_of({metric: [[1]] * 3})
    report.run = new_run_id()
    report.gate = Verdict(verdict, [reason] * (verdict != "pass"), usage=Usage(calls=1, cost=cost))
    if verdict == "blocked":
        report.gate.comparisons = [Comparison(TEST, metric, "blocked", 0.5, 3, 3, 1)]
    for result in report.results:
        result.latency = latency
    return report


def send(reports, tmp_path, **settings):
    settings = AlertSettings(**settings)
    return [alert(r, settings, delivery.targets(settings), tmp_path / "state") for r in reports]


def test_each_event_reaches_the_webhook_and_the_mailbox_once(webhook, mailbox, tmp_path):
    blocked = run("blocked")
    nights = [
        (run("pass"), None),
        (blocked, "quality gate blocked"),
        (blocked, None),  # the same run again, which is not a second failure
        (run("blocked"), None),
        (run("blocked"), "3 failures in a row"),
        (run("blocked", "rubric"), "quality gate blocked"),
        (run("unjudged"), "quality gate could not be judged"),
        (run("unjudged"), None),
        (run("blocked"), None),
        (run("pass"), "quality gate recovered"),
        (run("pass"), None),
        (run("pass", cost=2.5), "red line crossed"),
        (run("pass", cost=2.6), None),
        (run("unjudged"), "quality gate could not be judged"),
        (run("pass", cost=2.6, latency=9), "quality gate recovered, red line crossed"),
        (run("pass"), "back under the red line"),
        (run("pass", cost=None), "red line crossed"),
    ]
    settings = {"to": [webhook.url, mailbox.url], "max_cost": 1, "max_latency": 2}
    expected = []
    for report, headline in nights:
        assert send([report], tmp_path, **settings) == [True]
        expected += filter(None, [headline])
        assert webhook.headlines() == expected
        assert [mail["subject"] for mail in mailbox] == [f"llmeval: {line}" for line in expected]
    said = "\n".join(body["message"] for body in webhook.received)
    for phrase in ("$2.50, over the red line of $1.00", "is 9.000 s, over", "cost is unknown"):
        assert phrase in said
    assert mailbox[0]["to"] == "team@shop.example"


def test_only_the_chosen_events_are_sent(webhook, tmp_path):
    costly = run("blocked")
    costly.gate.budgets = [Budget(TEST, "cost", "blocked", 2.0)]
    reports = [run("blocked"), run("pass"), run("unjudged"), costly, run("pass"), costly]
    events = ("failures_in_a_row", "red_line")
    send(reports, tmp_path, to=[webhook.url], events=events, failures_in_a_row=2)
    assert webhook.headlines() == ["2 failures in a row, red line crossed", "red line crossed"]


def test_a_failed_delivery_is_reported_and_tried_again_for_that_target(project, webhook, mailbox):
    project.policy('alerts: {to: ["${HOOK}", "${MAIL}"]}')
    write_report(run("blocked"), project.root / ".llmeval/report.json")
    env = {"HOOK": webhook.url, "MAIL": mailbox.url}
    webhook.reply = Http(500)
    done = project.llmeval("alert", **env).exits(1, "target 1 (JSON) was not delivered", "500")
    assert (len(webhook.received), len(mailbox)) == (0, 1)
    webhook.reply = Http(200)
    project.llmeval("alert", **env).exits(0, "Nothing new for target 2")
    assert (len(webhook.received), len(mailbox)) == (1, 1)
    assert "s3cr3t" not in done.out + (project.root / ".llmeval/alerts.json").read_text()

    project.llmeval("alert", "--test", HOOK=webhook.url).exits(1, "delivered", "MAIL is not set")
    project.policy("alerts: {event: []}")
    project.write(".llmeval/alerts.json", "{")
    project.llmeval("alert", LLMEVAL_ALERT_URLS=f"{webhook.url} nonsense://s3cr3t").exits(
        1, "The count starts afresh", "no apprise URL"
    )
    assert "Did you mean 'events'?" in webhook.received[-1]["message"]


def test_a_models_text_stays_text_in_slack_and_mail(webhook, mailbox, tmp_path, monkeypatch):
    from apprise.plugins.slack import NotifySlack

    monkeypatch.setattr(NotifySlack, "webhook_url", f"http://{webhook.address}/slack")
    monkeypatch.setattr(NotifySlack, "api_url", f"http://{webhook.address}/{{}}")
    report = run("blocked", reason="<!channel> @everyone <img src=x> http://127.0.0.1/x")
    webhook.reply, slack = Http(200, "ok"), "https://hooks.slack.com/services/T1/B2/C3"
    assert send([report], tmp_path, to=[slack, mailbox.url]) == [True]
    assert webhook.paths == ["/slack/T1/B2/C3"]
    text = webhook.received[0]["attachments"][0]["text"]
    assert "&lt;!channel&gt;" in text
    assert not any(live in text for live in ("<", "@everyone", "http://"))
    assert [part.get_content_type() for part in mailbox[0].walk()] == ["text/plain"]


@pytest.mark.parametrize("password", ["a/b#c", "p@ss:w?rd", "a%41 b,json://c", "é$HOME"])
def test_a_password_in_a_variable_arrives_as_it_is(monkeypatch, password):
    monkeypatch.setenv("SMTP_PASSWORD", password)
    url = "mailtos://gate:${SMTP_PASSWORD}@127.0.0.1?from=gate@shop.example&to=team@shop.example"
    (target,) = delivery.targets(AlertSettings(to=[url]))
    assert (target.service.host, target.service.password) == ("127.0.0.1", password)


def test_drift_is_told_once_though_the_gate_passes(webhook, tmp_path):
    old = "The calibration of test_it::rubric is {} days old (calibration_days: 90)."
    moved = "test_it: the served model has changed: m-1 → m-{}."
    nights = [
        [old.format(91)],
        [old.format(92), moved.format(2)],
        [moved.format(2)],
        [moved.format(3)],
        [],
    ]
    for notes in nights:
        report = run("pass")
        for note in notes:
            kind, subject = ("model", note) if "served" in note else ("calibration", "rubric")
            report.gate.note_drift(kind, subject, note)
        send([report], tmp_path, to=[webhook.url])
    assert webhook.headlines() == [
        "a calibration is out of date",
        *["the served model has changed"] * 2,
    ]


def test_dingtalk_is_signed_and_its_refusal_under_status_200_is_a_failure(webhook, monkeypatch):
    from apprise.plugins.dingtalk import NotifyDingTalk

    monkeypatch.setattr(NotifyDingTalk, "notify_url", f"http://{webhook.address}/?token={{token}}")
    urls = ["dingtalk://SECabc@abc123", "https://oapi.dingtalk.com/robot/send?access_token=def456"]
    signed, plain = delivery.targets(AlertSettings(to=urls))
    message = Message("title", ["line"])
    webhook.reply = Http(200, {"errcode": 0, "errmsg": "ok"})
    assert signed.send(message) is None
    assert webhook.received[0]["text"] == {"content": "title\nline"}
    query = parse_qs(urlsplit(webhook.paths[0]).query)
    signature = hmac.digest(b"SECabc", f"{query['timestamp'][0]}\nSECabc".encode(), "sha256")
    assert query["sign"] == [base64.b64encode(signature).decode()]
    webhook.reply = Http(200, {"errcode": 310000, "errmsg": "keywords not in content"})
    assert "keywords not in content" in plain.send(message)
    assert webhook.paths[1] == "/?token=def456"


def characters(text):
    return len(text.encode("utf-16-le")) // 2


@pytest.mark.quick
@pytest.mark.parametrize("word", ["word ", "<&> _*. ", "字", "😀"])
@pytest.mark.parametrize(
    ("url", "size", "limit"),
    [
        (f"discord://{'1' * 18}/{'t' * 64}", lambda sent: characters(sent["content"]), 2000),
        ("tgram://123456789:abcdefg_hijklmnop/100", lambda sent: characters(sent["text"]), 4096),
        ("gchat://space/key/token", lambda sent: characters(sent["text"]), 4000),
        ("wecombot://key", lambda sent: len(sent["text"]["content"].encode()), 2048),
        (
            "slack://T1/B2/C3?blocks=yes",
            lambda sent: characters(sent["attachments"][0]["blocks"][-2]["text"]["text"]),
            3000,
        ),
        ("dingtalk://abc123", lambda sent: len(json.dumps(sent)), 20_000),
    ],
)
def test_a_message_fits_each_service_and_keeps_its_link(monkeypatch, url, size, limit, word):
    requests_made = []

    def send(session, request, **_):  # so nothing leaves this process
        requests_made.append(json.loads(request.body))
        response = requests.Response()
        response.status_code = 200
        response._content = b"ok" if "slack" in url else b'{"ok": true, "errcode": 0}'
        return response

    monkeypatch.setattr(requests.Session, "send", send)
    (target,) = delivery.targets(AlertSettings(to=[url]))
    lines = [f"line{n} {word * 400}"[:200] for n in range(limit // 200 + 1)]
    assert (
        target.send(Message("acme/shop main: blocked", lines, "https://x.example/runs/42")) is None
    )
    (sent,) = requests_made
    assert limit * 0.4 < size(sent) <= limit
    assert re.search(r"line0.*more.+left.+out.*runs/42", json.dumps(sent))


def test_a_url_can_ask_for_a_long_message_in_parts(webhook, monkeypatch):
    from apprise.plugins.discord import NotifyDiscord

    monkeypatch.setattr(NotifyDiscord, "notify_url", f"http://{webhook.address}")
    (target,) = delivery.targets(AlertSettings(to=[f"discord://{'1' * 18}/token?overflow=split"]))
    assert target.send(Message("title", [f"line{n} " + "word " * 70 for n in range(8)])) is None
    assert len(webhook.received) == 2 and "line7" in webhook.received[1]["content"]
