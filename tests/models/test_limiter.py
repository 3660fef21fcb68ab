from pytest_llmeval.models.failures import Failure
from pytest_llmeval.models.limiter import Limiter
from pytest_llmeval.models.retries import MAX_WAIT, Backoff


def narrowed_to_four():
    limiter = Limiter()
    assert [limiter.enter(ticket) for ticket in range(5)] == [None] * 5
    limiter.refused(1)
    limiter.leave(4)
    return limiter


def test_a_refusal_narrows_it_to_what_is_served_and_successes_widen_it():
    limiter = narrowed_to_four()
    waiting = limiter.enter(5)
    assert (limiter.limit, waiting.done(), limiter.pause()) == (4, False, 0)
    limiter.leave(0)
    assert waiting.done() and limiter.enter(5) is None
    for _ in range(4):
        limiter.succeeded()
    assert limiter.limit == 5


def test_one_that_leaves_the_queue_gives_its_place_to_the_next():
    limiter = narrowed_to_four()
    first, second = limiter.enter("first"), limiter.enter("second")
    assert limiter.enter("first") is first
    limiter.leave("first")
    limiter.leave(0)
    assert (first.done(), second.done()) == (False, True)


def waits(failure, retries=6):
    backoff = Backoff(retries, 0)
    return list(iter(lambda: backoff.wait(failure, 0), None))


def test_a_429_is_waited_out_for_over_a_minute_whatever_its_hint():
    for hint in (None, 0, 1):
        assert 61 < sum(waits(Failure("limited", "", hint))) <= MAX_WAIT


def test_a_429_is_no_failure_while_others_get_through():
    backoff = Backoff(1, 0)
    assert {backoff.wait(Failure("limited", "", 50), answered) for answered in range(1, 99)} == {50}


def test_what_cannot_pass_is_not_retried():
    assert waits(Failure("fatal", "")) == waits(Failure("rejected", "")) == []
    assert waits(Failure("limited", "", 86400)) == waits(Failure("passing", ""), 0) == []


def test_places_that_are_never_freed_do_not_hold_a_request_for_ever(monkeypatch):
    limiter = narrowed_to_four()
    assert limiter.enter(5) is limiter.enter(5) is not None
    monkeypatch.setattr("pytest_llmeval.models.limiter.STALL", -1)
    assert limiter.enter(5) is None
