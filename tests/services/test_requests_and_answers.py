"""What `http:` makes of a case, and of a reply."""

import base64
import json
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_llmeval.cases.case import Case
from pytest_llmeval.config.services import Http
from pytest_llmeval.documents import Yaml
from pytest_llmeval.errors import InputError, ModelError
from pytest_llmeval.masking import Masker
from pytest_llmeval.metrics.yaml_evals import read_declared
from pytest_llmeval.services.answers import Answers, ServiceFailed, server_sent_events
from pytest_llmeval.services.requests import Requests
from pytest_llmeval.services.service import Service

HOST, FORM = "http://127.0.0.1:9", {"Content-Type": "application/x-www-form-urlencoded"}
PIECES = [*"\"'\\{}%&=/.?#@$ \n+é", "..", "{{ 1 }}", "${PATH}", "%2F", "a"]


def blame(message, *place):
    return InputError(message)


def sent(given, url=HOST, **http):
    case = Case(id="c", input=given, expected="secret")
    return Requests(Http(url=url, **http), blame).prepared(case, Masker())[1]


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join))
def test_any_text_arrives_as_it_is(text):
    url = HOST + "/a/{{ input }}/é?q={{ input }}&r={{ input | urlencode }}"
    request = sent(text, url, body={"whole": "{{ input }}", "list": ["<{{ input }}>", 1]})
    parts = urlsplit(HOST + request["url"])
    steps = parts.path.split("/")
    assert list(map(unquote, steps)) == ["", "a", text, "é"] and steps[2] not in (".", "..")
    assert parse_qs(parts.query) == {"q": [text], "r": [text]}
    assert json.loads(request["content"]) == {"whole": text, "list": [f"<{text}>", 1]}
    assert json.loads(sent(text, body='{"q": "{{ input }}"}')["content"]) == {"q": text}
    assert sent(text, body="Q: {{ input }}")["content"].decode() == f"Q: {text}"
    form = sent(text, body={"q": "{{ input }}"}, headers=FORM)["content"]
    assert parse_qs(form.decode()) == {"q": [text]}


def test_a_lone_tag_keeps_its_type_and_the_expected_answer_is_not_offered():
    said = [{"role": "user", "content": "Hi"}]
    body = {"messages": "{{ input }}", "text": "in {{ input }}", "session": "{{ id }}-{{ trial }}"}
    assert json.loads(sent(said, body=body)["content"]) == {
        "messages": said,
        "text": f"in {json.dumps(said)}",
        "session": "c-0",
    }
    for lacking in ("{{ expected }}", "a {{ expected }}", "{{ [expected] }}"):
        with pytest.raises(InputError, match=r"'expected' is undefined, in the case c. It has: id"):
            sent("q", body={"q": lacking})


def test_the_environment_is_sent_and_masked_but_never_shown(monkeypatch):
    monkeypatch.setenv("PLACE", HOST)
    monkeypatch.setenv("PASS", key := "a/b&c-12345")
    http = Http(url="${PLACE}/x?k=${PASS}", body={"q": "{{ input }}", "k": "${PASS}"})
    requests, case, masker = Requests(http, blame), Case(id="c", input="q"), Masker()
    target, request = requests.prepared(case, masker)
    assert (target.url, request["url"]) == (HOST, "/x?k=a%2Fb%26c-12345")
    assert json.loads(request["content"])["k"] == key
    assert masker.text(f"{key} {request['url']} {HOST}") == f"[masked] /x?k=[masked] {HOST}"
    shown = {"method": "POST", "url": http.url, "body": {"q": "q", "k": "${PASS}"}}
    assert requests.shown(case) == shown
    monkeypatch.setenv("PLACE", "localhost:8000")
    with pytest.raises(InputError, match="is no address"):
        requests.prepared(case, masker)


@pytest.mark.parametrize(
    ("header", "variable", "value", "masked"),
    [
        ("Authorization", "SHOP", "hunter", True),
        ("Ocp-Apim-Subscription-Key", "SHOP", "opensesame", True),
        ("X-Access", "SHOP_KEY", "4711", True),
        ("Cookie", "SHOP", "a.b+c", True),
        ("X-Role", "ROLE", "user", False),
        ("Authorization", "SHOP", "x", False),
    ],
)
def test_a_short_key_is_masked_as_a_whole_word(monkeypatch, header, variable, value, masked):
    monkeypatch.setenv(variable, value)
    http, masker = Http(url=HOST, headers={header: f"${{{variable}}}"}, body="{{ id }}"), Masker()
    Requests(http, blame).prepared(Case(id="c", input="q"), masker)
    echo = r'Bearer {0}. "a\n{0}" Bearer%20{0}'
    assert masker.text(echo.format(value)) == echo.format("[masked]" if masked else value)
    assert masker.text(f"{value}s") == f"{value}s"


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('url: "http://{{ input }}.test/"', "5: a case cannot choose the host"),
        ('url: "${BASE}{{ input }}"', "5: a case cannot choose the host"),
        ('url: "{{ input }}"', "5: url must begin with"),
        ("url: localhost:9/chat", "5: url must begin with"),
        ("url: http://me:pw@localhost/", "5: url would be stored with its login"),
        ('headers: {X-User: "{{ id }}"}', "6: a header takes"),
        ("headers: {Content-Type: application/xml}", "4: this body cannot be sent as"),
        ("body: {q: input}", "3: it sends nothing of the case"),
        ("body: '{\"q\": {{ input }}}'", "5: body is no valid JSON"),
        ('body: {q: "{{ input"}', "5: unexpected end of template"),
        ("body:\n    q: {{ input }}", "6: .*[Qq]uote"),
        ('answer: "$.["', "6: .* is not a JSONPath"),
        ('context: "$.["', "6: .* is not a JSONPath"),
        ("anser: $.a", "6: unknown key 'anser'"),
        ("event: a\nprompt: p", "7: an eval with `http` takes no `prompt`"),
    ],
)
def test_a_mistake_names_its_line(line, problem):
    usual = [f"url: {HOST}", 'body: "{{ input }}"']
    lines = [each for each in usual if each[:4] != line[:4]]
    lines = [*reversed(lines), line]
    source = "dataset: d\nmetrics: [equals]\nhttp:\n" + "".join(f"  {x}\n" for x in lines)
    with pytest.raises(InputError, match=f"^e.yaml:{problem}"):
        Service(read_declared(source, "e.yaml")[0].http, Yaml(source, "e.yaml"))


SSE, NDJSON, JSON = "text/event-stream", "application/x-ndjson", "application/json"
TYPED = '{"type":"thought","text":"Hm"}\n{"type":"token","text":"Os"}\n{"type":"token","text":"lo"}'


def answer_in(kind, text, status=200, **http):
    reply = {"http": {"status": str(status), "content-type": kind}, "text": text}
    return Answers(Http(url=HOST, **http), blame).read("POST /", reply)


@pytest.mark.parametrize(
    ("kind", "text", "http", "answer"),
    [
        (JSON, '{"a": {"b": 1}}', {}, {"a": {"b": 1}}),
        (JSON, '{"a": [{"b": 1}]}', {"answer": "$.a[*].b"}, [1]),
        (JSON, '{"a": "", "error": "none"}', {"answer": "a"}, ""),
        ("text/plain", '{"a": "x"}', {"answer": "$.a"}, "x"),
        ("text/plain", "data: 42", {}, "data: 42"),
        ("text/plain", "data: 42", {"format": "sse"}, "42"),
        (
            SSE,
            ': ping\r\n\r\ndata: It\r\n\r\ndata:  is\r\n\r\ndata: "4"\r\ndata: 2',
            {},
            'It is"4"\n2',
        ),
        (SSE, 'data: "a\\n"\n\ndata: "b"\n\ndata: [DONE]\n\n', {}, "a\nb"),
        (SSE, "event: meta\ndata: x\n\nevent: token\ndata: y\n\n", {"event": "token"}, "y"),
        (SSE, 'data: {"d": null}\n\ndata: {"d": "x"}\n\ndata: end\n\n', {"answer": "$.d"}, "x"),
        (NDJSON, TYPED, {"answer": "$[?@.type == 'token'].text"}, "Oslo"),
        (NDJSON, TYPED, {"answer": "$[-1].text"}, "lo"),
        (NDJSON, '{"a": 1}\n\n{"final": {"b": 2}}\n', {"answer": "$.final"}, {"b": 2}),
    ],
)
def test_the_answer_in_each_form_of_reply(kind, text, http, answer):
    assert answer_in(kind, text, **http) == answer


@pytest.mark.parametrize(
    ("kind", "text", "http", "problem"),
    [
        ("text/html", "<h1>Sign in</h1>", {"answer": "$.a"}, "is not JSON.*<h1>Sign in"),
        (SSE, 'data: {"b": "x"}\n\n', {"answer": "$.a"}, r'nothing is at \$.a.*"b": "x"'),
        (SSE, "", {}, "has no event.*answered: nothing"),
        (SSE, 'data: {"a": "x"}\n\ndata: {"a": "y"}\n\n', {}, "Give `answer` the JSONPath"),
        (SSE, "event: meta\ndata: x\n\ndata: y\n\n", {}, "named message, meta. Choose"),
        (SSE, "data: half\n\nevent: error\ndata: overloaded\n\n", {}, "an error: overloaded"),
        (NDJSON, '{"a": "half"}\n{"error": "gone"}', {"answer": "$.a"}, "in an error"),
        (NDJSON, '{"a": "half"}\n{"a": "cu', {"answer": "$.a"}, "a line of the reply is not"),
    ],
)
def test_no_answer_is_guessed_at(kind, text, http, problem):
    with pytest.raises(ModelError, match=problem):
        answer_in(kind, text, **http)


def passages_in(kind, text, path):
    reply = {"http": {"status": "200", "content-type": kind}, "text": text}
    return Answers(Http(url=HOST, answer="$.a", context=path, event="a"), blame).passages("", reply)


@pytest.mark.parametrize(
    ("kind", "text", "path", "passages"),
    [
        (JSON, '{"s": ["x", {"id": 1}]}', "$.s", ["x", {"id": 1}]),
        (JSON, '{"s": [{"t": "x"}, {"t": "y"}]}', "$.s[*].t", ["x", "y"]),
        (JSON, '{"s": "x"}', "$.s", ["x"]),
        (JSON, '{"s": []}', "$.s[*].t", []),
        (JSON, '{"s": null}', "$.s", []),
        (SSE, 'event: s\ndata: {"s": ["x"]}\n\nevent: a\ndata: y\n\ndata: [DONE]', "$.s", ["x"]),
        (NDJSON, TYPED, "$[?@.type == 'token'].text", ["Os", "lo"]),
    ],
)
def test_the_passages_in_each_form_of_reply(kind, text, path, passages):
    assert passages_in(kind, text, path) == passages
    with pytest.raises(ModelError, match=r"nothing is at \$.other in the reply. Check `context`"):
        passages_in(kind, text, "$.other")


def test_an_error_status_is_the_applications_failure_and_an_image_is_an_answer():
    with pytest.raises(ServiceFailed, match=r"POST / answered HTTP 422: .*Field required"):
        answer_in(JSON, '{"detail": "Field required"}', 422)
    image = b"\x89PNG\r\n\x1a\n"
    http = {"status": "200", "content-type": "image/png"}
    reply = {"http": http, "base64": base64.b64encode(image).decode()}
    assert Answers(Http(url=HOST), blame).read("GET /", reply) == image


@given(st.lists(st.text(" a:\n\u2028\x85")), st.sampled_from(["\n", "\r\n", "\r"]))
def test_events_come_back_as_they_were_sent(texts, end):
    events = ("".join(f"data: {line}{end}" for line in text.split("\n")) + end for text in texts)
    assert [data for _, data in server_sent_events("".join(events))] == texts


def test_a_model_or_a_host_is_no_secret_unless_it_is_sent_as_a_key(monkeypatch):
    plain = {"PLACE": HOST, "LLM": "gpt-4o-mini", "DB_HOST": "db.shop.test", "SHOP": "acme-shop"}
    secret = {"OTHER": "unknown-1", "SHOP_ENV": "staging-1", "PIN": "4711"}
    for name, value in (plain | secret).items():
        monkeypatch.setenv(name, value)
    body = {"q": "{{ input }}", "modelName": "${LLM}", "x": ["${PLACE}", "${OTHER}", "${DB_HOST}"]}
    headers = {"X-Tenant": "${SHOP}", "Authorization": "${SHOP_ENV}"}
    http, masker = Http(url="${PLACE}/x?api_key=${PIN}", body=body, headers=headers), Masker()
    target, _ = Requests(http, blame).prepared(Case(id="c", input="q"), masker)
    assert masker.value([*plain.values(), *secret.values()]) == [*plain.values(), *["[masked]"] * 3]
    assert set(target.credentials) == set(secret.values())
