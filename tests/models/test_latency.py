"""What a trial's clock leaves out."""

import time

import pytest

from pytest_llmeval.runtime.context import Trial, everyone


@pytest.mark.quick
def test_an_import_during_a_wait_in_our_queue_is_left_out_only_once():
    trial = Trial("test", None)
    began = trial.clock()
    with trial.stopwatch:
        waiting = trial.clock()
        with everyone:
            time.sleep(0.01)
        assert trial.clock() == waiting
    with everyone:
        importing = trial.clock()
        time.sleep(0.01)
        assert trial.clock() == importing
    assert began <= waiting <= importing <= trial.clock()
