"""A long step that is broken off goes on from within, to the same result."""

import pytest

from studyc.analyses.trained.methods.learners import Descent, MeanDifference
from studyc.engine import executor
from studyc.engine.cache import Cache
from studyc.models.language_model import LanguageModel
from tests.support import all_tables, mixed_study, run_study, write_study

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def save_at_every_chance(monkeypatch):
    monkeypatch.setattr(executor, "_SAVE_EVERY", 0)
    monkeypatch.setattr(executor, "_WORK_PER_SAVE", 0)


class Counter:
    """Counts units of work, and interrupts the run before the one numbered `stop`."""

    count, stop = 0, None

    def tick(self):
        if self.count == self.stop:
            self.stop = None
            raise KeyboardInterrupt
        self.count += 1


def count_batches(monkeypatch, counter):
    def capture(*arguments, plain=LanguageModel.capture, **options):
        for batch in plain(*arguments, **options):
            counter.tick()
            yield batch

    monkeypatch.setattr(LanguageModel, "capture", capture)


def count_lessons(monkeypatch, counter):
    for kind in (Descent, MeanDifference):

        def learn(*arguments, plain=kind.learn):
            counter.tick()
            plain(*arguments)

        monkeypatch.setattr(kind, "learn", learn)


@pytest.mark.parametrize(
    ("probe", "watch", "share", "lose_a_page"),
    [
        ("means", count_batches, 0.5, False),
        ("means", count_batches, 0.5, True),
        ("means", count_lessons, 0.4, False),
        ("board", count_lessons, 0.7, False),
    ],
)
def test_saved_work_is_not_repeated(tmp_path, monkeypatch, probe, watch, share, lose_a_page):
    study = mixed_study(tmp_path)
    study["probes"] = {probe: study["probes"][probe] | {"control": False, "layers": [1]}}
    study, counter = write_study(tmp_path, study), Counter()
    watch(monkeypatch, counter)
    run_study(study, out=tmp_path / "unbroken")
    whole, counter.count, counter.stop = counter.count, 0, int(share * counter.count)
    assert counter.stop >= 2

    with pytest.raises(KeyboardInterrupt):
        run_study(study, out=tmp_path / "broken")
    cache = Cache(tmp_path / "broken/cache")
    if lose_a_page:
        page = next(path for path, _, is_page in cache.files() if is_page)
        page.write_bytes(page.read_bytes()[:-1])
    run_study(study, out=tmp_path / "broken")

    assert counter.count == whole + lose_a_page
    assert all_tables(tmp_path / "broken") == all_tables(tmp_path / "unbroken")
    assert not any(is_page for *_, is_page in cache.files())
