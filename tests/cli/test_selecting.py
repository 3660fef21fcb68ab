"""The options that the commands which read results share."""

import pytest

from pytest_llmeval.cli.selecting import conditions
from pytest_llmeval.errors import InputError


def test_no_condition_is_dropped():
    assert conditions(["a=x=1", "b=", "b="]) == {"a": "x=1", "b": ""}
    for given, problem in ((["a=1", "a=2"], "two values"), (["=1"], "KEY="), (["a"], "KEY=")):
        with pytest.raises(InputError, match=problem):
            conditions(given)
