"""What the live page is told, as a run folder changes under it."""

import shutil
import threading
import time

import pytest
from samples import settings, wait_for, write_folder

import thawtune
from thawtune.search.reports.dashboard import feed as feeding
from thawtune.search.reports.dashboard.follower import Follower
from thawtune.search.store.lease import Lease
from thawtune.search.store.records import Summary
from thawtune.search.store.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture
def results(images, tmp_path, monkeypatch):
    monkeypatch.setattr(feeding, "_REST_SECONDS", 0)
    return thawtune.run(settings(images, {"lr": [0.01, 0.02]}), tmp_path / "run", quiet=True)


def news_with(feed, token, test):
    return wait_for(lambda: test(news := feed.news(token)) and news, seconds=30)


def test_a_reader_gets_only_what_changed_and_need_not_wait_for_the_summary(results):
    folder, (first, second) = results.folder, results.trials
    begun = second.changed(status="running", history=second.history[:1])
    with Lease(folder.files):
        folder.commit_trial(begun)
        folder.write_views(Summary(state="running", trials=[first, begun]))
        feed = feeding.Feed(folder)
        whole = feed.news("")
        assert whole["is_whole"] and whole["parts"]["status"]["state"] == "running"
        folder.commit_trial(begun.changed(history=second.history[:2]))
        folder.commit_trial(begun.changed(trial=2))
        news = news_with(feed, whole["token"], lambda news: "trial/2" in news["parts"])
        assert len(news["parts"]["trial/1"]["history"]) == 2
        assert not news["is_whole"] and not news["parts"].keys() & {"trial/0", "sweep"}
    dead = news_with(feed, "", lambda news: news["parts"]["status"]["state"] == "dead")["parts"]
    assert (dead["trial/1"]["status"], dead["status"]["spent"]) == ("interrupted", results.seconds)


def test_the_verdict_follows_records_that_are_newer_than_the_summary(results):
    folder = results.folder
    with Lease(folder.files):
        folder.write_views(Summary(state="running", trials=[]))
        verdict = Follower(folder).look().results.verdict()
    assert [contender.trial for contender in verdict.contenders] == [results.best_trial]


def test_a_resume_that_has_written_no_summary_yet_is_starting(results):
    results.folder.write_pace(results.pace.model_copy(update={"at": 1.0}))
    results.folder.write_views(Summary(state="running", trials=results.trials))
    with Lease(results.folder.files, "checking the data"):
        status = feeding.Feed(results.folder).news("")["parts"]["status"]
    assert (status["state"], status["spent"]) == ("starting", results.seconds)


def test_a_record_that_changes_but_keeps_its_size_is_seen(results):
    follower = Follower(results.folder)
    for seconds in (1.5, 2.5):
        results.folder.write_pace(results.pace.model_copy(update={"seconds": seconds}))
        assert follower.look().results.seconds == seconds
        time.sleep(0.02)  # the tick of a file system's clock


def test_a_run_tells_each_step_of_its_start_and_bad_input_leaves_no_folder(images, tmp_path, monkeypatch):
    out = tmp_path / "runs/a"
    follower = Follower(RunFolder(out))
    seen = []
    announce = Lease.announce

    def watched(lease, activity):
        announce(lease, activity)
        seen.append((follower.look() is not None, follower.activity))

    monkeypatch.setattr(Lease, "announce", watched)
    with pytest.raises(thawtune.InputError, match="does not exist"):
        thawtune.run(settings(tmp_path / "nowhere"), out, quiet=True)
    assert seen == [(False, "listing and reading the images")] and not list(tmp_path.iterdir())
    thawtune.run(settings(images, epochs=1), out, quiet=True)
    assert (False, "loading and checking the models") in seen and seen[-1] == (True, "")


def test_a_run_folder_within_the_data_is_not_listed_as_data(tmp_path):
    images = write_folder(tmp_path, 10)
    results = thawtune.run(settings(images, epochs=1), images / "runs/a", quiet=True)
    assert not [note for note in results.record.warnings if "Ignoring" in note]


def test_a_folder_at_rest_is_read_once(results):
    follower = Follower(results.folder)
    assert follower.look().results is follower.look().results


def test_another_sweep_in_the_same_place_replaces_every_part(results, images, tmp_path):
    feed = feeding.Feed(RunFolder(tmp_path / "run"))
    token = feed.news("")["token"]
    shutil.rmtree(tmp_path / "run")
    thawtune.run(settings(images, epochs=1), tmp_path / "run", quiet=True)
    parts = news_with(feed, token, lambda news: news["is_whole"])["parts"]
    assert len(parts["trial/0"]["history"]) == 1 and "trial/1" not in parts


def test_a_damaged_or_silent_folder_is_named_and_the_last_parts_stay(results, tmp_path, monkeypatch):
    feed = feeding.Feed(results.folder)
    feed.news("")
    (tmp_path / "run/sweep.json").write_text("{")
    assert "trial/1" in news_with(feed, "", lambda news: "sweep.json is damaged" in news["trouble"])["parts"]
    monkeypatch.setattr(feeding, "_ANSWER_SECONDS", 0.1)
    monkeypatch.setattr(feeding, "_SILENT_SECONDS", 0.2)
    away = threading.Event()
    monkeypatch.setattr(Follower, "look", lambda self: away.wait(30) and None)
    assert "trial/1" in news_with(feed, "", lambda news: "has not answered" in news["trouble"])["parts"]
    away.set()
