"""Which eval a chain of misses began in."""

import pytest

from pytest_llmeval.runs.causes import Miss, origins


@pytest.mark.parametrize(
    ("missed", "has_stages", "origin"),
    [
        ({}, False, "later[b]"),
        ({}, True, "later[b]"),
        ({"other": "12"}, False, "other"),
        ({"other": "13"}, False, "later[b]"),
        ({"other": "3"}, True, "other"),
        ({"other": "12", "later[b]": "1"}, True, "later[b]"),
        ({"other[a]": "12", "other[b]": "12"}, False, "other[b]"),
    ],
)
def test_another_eval_is_the_origin_only_where_its_misses_account_for_it(
    missed, has_stages, origin
):
    misses = [Miss("later[b]", case, "kind", "is_json") for case in "12"]
    misses += [Miss(test, case, "is_json", None) for test in missed for case in missed[test]]
    assert origins(misses, has_stages) == {("later[b]", "is_json"): origin}
