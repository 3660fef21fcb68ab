import pytest
from support.project import shared_rows

from pytest_llmeval.trace_import.redaction import Redactor

pytestmark = pytest.mark.quick
KEY = "sk-" + "a1B2" * 8
PEM = "-----BEGIN RSA PRIVATE KEY-----\nMIIEow\nAQ\n-----END RSA PRIVATE KEY-----"


def masked(value, patterns=(), personal=True, allow=()):
    return Redactor(patterns, personal=personal, allow=allow).row({"input": value})[0]["input"]


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("I am josé.müller@example.com, café.", "I am [email], café."),
        ("Call +44\xa020\xa07946\xa00958 or (415) 555-2671.", "Call [phone] or [phone]."),
        ("Card 4111 1111 1111 1111, SSN 536-90-4399", "Card [card], SSN [us_ssn]"),
        ("Pay DE89 3704 0044 0532 0130 00 from 8.8.8.8", "Pay [iban] from [ip]"),
        ("邮箱ann@example.com，电话１３８１２３４５６７８", "邮箱[email]，电话[phone]"),
        (f"Use {KEY} and {PEM} now", "Use [masked] and [masked] now"),
        (f"lsv2_pt_{'0a' * 16}_0a1b2c3d4e", "[masked]"),
        (
            "pk-lf-1b2c3d4e-1111-2222-3333-4444:sk-lf-1b2c3d4e-1111-2222-3333-4444",
            "[masked]:[masked]",
        ),
        ("Authorization=Basic cGstbGYtMTpzay1sZi0y==", "Authorization=Basic [masked]"),
        (
            rf"Error('\n{KEY}\n4111 1111 1111 1111\t415-555-2671')",
            r"Error('\n[masked]\n[card]\t[phone]')",
        ),
        (r"{\"password\": \"x7Kq9zLm2p\"}", r"{\"password\": \"[masked]\"}"),
        (r'{\\"password\\": \\"x7Kq9zLm2p\\"}', r'{\\"password\\": \\"[masked]\\"}'),
        (
            [{"token": "9f8e7d6c5b4a3928"}, {"token": "the"}],
            [{"token": "[masked]"}, {"token": "the"}],
        ),
        ("My password is x7Kq9zLm2p", "My password is [masked]"),
        ("postgres://app:hunter22@db/shop", "postgres://app:[masked]@db/shop"),
        ({"phone": 4155552671.0, "sum": 4155552671.0}, {"phone": "[phone]", "sum": 4155552671.0}),
        ({"phone": "4155552671.0", "score": 1.0}, {"phone": "[phone]", "score": 1.0}),
        ('I send Cookie: sid=ab; b="c" and get 403', "I send Cookie: [masked] and get 403"),
        (
            "set-cookie: a=b; Expires=Wed, 21 Oct 2026 07:28:00 GMT; HttpOnly, c=d\nNext",
            "set-cookie: [masked]\nNext",
        ),
        (
            r"{\"Cookie\": \"a=b\"} (b'cookie', b'c=d')",
            r"{\"Cookie\": \"[masked]\"} (b'cookie', b'[masked]')",
        ),
        ("get(cookies={'sid': 'ab'})", "get(cookies=[masked])"),
        (
            {"Set-Cookie": ["a=b"], "cookies": {"sid": "ab"}, "headers": [["cookie", "a=b"]]},
            {
                "Set-Cookie": ["[masked]"],
                "cookies": {"sid": "[masked]"},
                "headers": [["cookie", "[masked]"]],
            },
        ),
        ({"cookies": "Best cookie: oat, size=3"}, {"cookies": "Best cookie: oat, size=3"}),
        ({"phone": 4155552671, "order": 4155552671}, {"phone": "[phone]", "order": 4155552671}),
        (
            {"password": "abc", "ann@example.com": [True]},
            {"password": "[masked]", "[email]": [True]},
        ),
        (
            "Order 12345678 of 2025-03-01 cost $1,299.00",
            "Order 12345678 of 2025-03-01 cost $1,299.00",
        ),
    ],
)
def test_what_is_masked(given, wanted):
    assert masked(given) == wanted


def test_keys_and_the_policys_patterns_are_masked_even_where_personal_data_is_kept(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-12345678")
    text = f"ann@example.com help@example.com {KEY} tok-12345678 CUST-7"
    kept = masked(text, [r"CUST-\d+"], personal=False)
    assert kept == "ann@example.com help@example.com [masked] [masked] [masked]"
    assert masked(text, allow=["Help@example.com"]).startswith("[email] help@example.com [masked]")


def test_public_examples_of_personal_data_are_masked():
    redactor = Redactor((), personal=True, allow=())
    left = [
        value in redactor.row({"input": row["output"]})[0]["input"]
        for row in shared_rows("checks/personal_data.jsonl")
        for _, value in row["found"]
    ]
    assert left == [False] * 221
