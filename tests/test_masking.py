"""No telling part of a secret is stored, however it was quoted or cut."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_llmeval.files import excerpt
from pytest_llmeval.masking import Masker

KEY = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"


def test_what_a_reason_cuts_short_reaches_no_file(project):
    project.policy("mask: ['[\\w.]+@\\w+\\.example', '\\d{10}']\ngate: {trials: 1}")
    secrets = {"key": KEY, "mail": "ada.lovelace@engines.example", "account": 4400123456}
    project.dataset([{"id": name, "input": name, "expected": "x"} for name in secrets])
    project.eval_of(
        f"secret = {secrets}[case.id]\n"
        'score({"n": secret} if case.id == "account" else f"{chr(45) * 38} {secret}", Equals())',
    )
    done = project.update(AZURE_OPENAI_KEY=KEY)
    stored = [*project.root.glob(".llmeval/**/*.json*"), *project.root.glob("baselines/*")]
    for text in (done.out, *(path.read_text() for path in stored)):
        assert [secret for secret in secrets.values() if str(secret)[:8] in text] == []
    assert "[masked]…" in project.scores(field="reason")["mail"]


@pytest.mark.parametrize(
    ("name", "value", "masked"),
    [
        ("PGPASSWORD", "hunter2hunter2", True),
        ("DATABASE_URL", "postgresql://app:hunter2hunter2@db.invalid/app", True),
        ("SORT_KEY", "hunter2hunter2", False),
    ],
)
def test_secrets_are_found_in_the_environment(monkeypatch, name, value, masked):
    monkeypatch.setenv(name, value)
    assert Masker().text("is hunter2hunter2") == ("is [masked]" if masked else "is hunter2hunter2")


@given(st.text("0123\\\"'é", min_size=12, max_size=40), st.integers(8, 60))
def test_a_secret_is_masked_in_any_quoting_and_at_any_cut(secret, length):
    masker, secret = Masker(), f"Zz9#Qq{secret}"
    masker.add(secret)
    for said in (secret, repr(secret), excerpt({"k": secret}, length), excerpt(secret, length)):
        assert "Zz9#Qq" not in masker.record({"reason": said})[1].decode()
    assert masker.text(f"'{secret[:9]}...{secret[-9:]}'") == "'[masked]...[masked]'"
