import pytest
from agent import TOPICS, answer

from pytest_llmeval import Equals

CASES = [
    {
        "id": f"c{n}",
        "input": f"What about the {TOPICS[n % 6]} for order A-{100 + n}?",
        "customer": f"{'ABCDEF'[n % 6]}{['da', 'lex', 'ra', 'ni'][n // 6]}",
        "expected": "right",
    }
    for n in range(24)
]


@pytest.mark.llmeval(CASES)
def test_agent(case, score):
    score(answer(case.input, case["customer"]), Equals())
