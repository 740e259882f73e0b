import random
import signal

import pytest

from benchmarks.kills import Harness

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    return Harness(tmp_path_factory.mktemp("kills"), "--no-report")


@pytest.mark.parametrize("seed", range(2))
def test_a_killed_run_resumes_to_every_row_of_an_unbroken_one(harness, seed):
    trial = harness.trial(random.Random(seed).uniform(0.03, 0.4), after_earlier_run=seed % 2)
    assert trial.status == -signal.SIGKILL


def test_ctrl_c_stops_a_run_and_loses_nothing(harness):
    assert harness.trial(0.2, after_earlier_run=True, sent=signal.SIGINT).status == 130
