from pytest_llmeval.dashboard.site import sentence
from pytest_llmeval.errors import InputError


def test_a_message_gets_a_capital_unless_it_begins_with_a_users_name():
    assert sentence(InputError("there is no such attachment.")) == "There is no such attachment."
    assert sentence(InputError("is the baseline.", subject="a b")) == "a b is the baseline."
    assert sentence(InputError("is cut short.", "labels.jsonl", 3)).startswith("labels.jsonl:3: is")
