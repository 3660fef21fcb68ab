import pytest
from subject import APPS, MARKET, document, schema

from pytest_llmeval import HumanRating


@pytest.mark.llmeval(APPS + MARKET, group="5 Business", needs=schema)
def test_useful(case, score):
    """Experts' ratings, entered with `llmeval review`."""
    score(document(case), HumanRating("Would you plan a release on this report?", name="useful"))
