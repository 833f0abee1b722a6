"""The live page in a real browser, while the test itself writes what a driver would."""

import shutil
import subprocess
import sys
import time
from unittest import mock

import psutil
import pytest
from browsing import dashboard
from samples import settings, wait_for
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

import thawtune
from thawtune.search.engine.tasks import RefitTask
from thawtune.search.store.lease import Lease
from thawtune.search.store.records import Pace, Summary
from thawtune.search.store.run_folder import RunFolder

DRIVER = """import sys
from thawtune.search.store.lease import Lease
from thawtune.trainables.io.storage import Folder
with Lease(Folder(sys.argv[1])):
    sys.stdin.read()"""


@pytest.fixture(scope="module")
def finished(images, tmp_path_factory, inline):
    values = settings(images, {"lr": [0.01, 0.02]})
    return thawtune.run(values, tmp_path_factory.mktemp("finished"), quiet=True)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = RunFolder(tmp_path_factory.mktemp("served") / "run")
    with dashboard(folder.location) as (address, *_):
        yield folder, address


@pytest.fixture
def folder(served, browser):
    """The folder that the browser is watching. It is empty at first."""
    shutil.rmtree(served[0].location, ignore_errors=True)
    browser.visit(served[1])
    browser.shows("#waiting", "Waiting for the sweep")
    return served[0]


def publish(folder, finished, trials, state="running", **pace):
    if "sweep.json" not in folder.files.sizes():
        records = shutil.ignore_patterns("trials", "summary.json", "pace.json", "sweep.json")
        shutil.copytree(finished.folder.location, folder.location, ignore=records, dirs_exist_ok=True)
        folder.commit_sweep(finished.record)
    for trial in trials:
        folder.commit_trial(trial)
    values = {"at": time.time(), "seconds": 600, "left": 400, "trials": None, "phase": "searching"}
    folder.write_pace(Pace(**values | pace))
    folder.write_views(
        Summary(state=state, message="`thawtune stop` was called" * (state == "stopped"), trials=trials)
    )


def after(trial, epochs):
    return trial.changed(status="running", history=trial.history[:epochs])


def scoring(trial, value):
    epoch = trial.best.model_copy(update={"metrics": {"val_accuracy": value, "val_loss": 1}})
    return trial.changed(history=(epoch,))


@pytest.mark.thorough
def test_before_the_first_record_it_says_what_the_run_is_doing(folder, finished, browser):
    with Lease(folder.files, "listing the images") as lease:
        browser.shows("#waiting", "The run is startingIt is listing the images.")
        lease.announce("planning the trials")
        browser.shows("#waiting", "It is planning the trials.")
        publish(folder, finished, [])
        browser.shows("#why", "It is planning the trials.")
        lease.announce("")
        browser.shows("#state", "running")


@pytest.mark.thorough
def test_a_zoom_outlasts_new_epochs_and_a_filter_ends_with_its_value(folder, finished, browser):
    first, second = finished.trials
    with Lease(folder.files):
        publish(folder, finished, [after(first, 2)])
        browser.shows("#running-0", "2 of 3 epochs done")
        chart = browser.scroll_to("#curves-chart")
        whole = wait_for(
            lambda: browser.traces("curves-chart") and browser.ranges("curves-chart"), seconds=10
        )
        ActionChains(browser).drag_and_drop_by_offset(chart, 200, 80).perform()
        browser.shows("#curves", "Reset the zoom")
        zoomed = browser.ranges("curves-chart")
        assert whole[0] == [-0.5, 1.5] != zoomed[0] and zoomed[1] != whole[1]

        publish(folder, finished, [first, after(second, 1)])
        wait_for(lambda: any(2 in trace["x"] for trace in browser.traces("curves-chart")), seconds=30)
        assert browser.ranges("curves-chart") == zoomed
        browser.one("[data-unzoom]").click()
        wait_for(lambda: browser.ranges("curves-chart")[0] == [-0.5, 2.5], seconds=10)

        Select(browser.one("#choose-status")).select_by_value("running")
        assert browser.texts("#leaderboard td:first-child") == ["1"]
        publish(folder, finished, [first, second])
        browser.shows("#leaderboard .shown", "1 to 2 of 2 trials")
        assert browser.one("#choose-status").get_property("value") == ""
    assert browser.problems() == []


def test_a_running_trial_that_is_ahead_of_a_fits_winner_is_named(folder, finished, browser):
    with Lease(folder.files):
        publish(
            folder,
            finished,
            [scoring(finished[0], 0.5).changed(place=0), after(scoring(finished[1], 0.75), 1)],
        )
        browser.shows("#verdict", "But trial 1 has reached 0.7500, and is judged when it ends.")


@pytest.mark.thorough
def test_the_bar_stays_where_it_was_on_a_stop(folder, finished, browser):
    def share():
        return float(browser.each("#top .bar span", "node.style.width")[0].removesuffix("%"))

    trials = [after(finished[0], 1)]
    with Lease(folder.files):
        publish(folder, finished, trials, seconds=6000, left=4000)
        browser.shows("#running-0", "1 of 3 epochs done")
        assert share() == pytest.approx(60, abs=1)
        thawtune.stop(folder.location)
        browser.shows("#state", "stopping")
        assert share() == pytest.approx(60, abs=1)
        publish(folder, finished, trials, "stopped", seconds=6000, left=4000)
    browser.shows("#state", "stopped")
    assert share() == 60 and browser.texts("#why code")[0] == "thawtune stop"


def test_the_verdict_says_which_recipe_validation_chose(folder, finished, browser):
    def scored(number, value, test, recipe=None):
        trial = scoring(finished[0], value)
        role = "recipe" if recipe else "searched"
        return trial.changed(trial=number, recipe=recipe, role=role, test={"test_accuracy": test})

    with Lease(folder.files):
        publish(folder, finished, [])
        folder.commit_sweep(
            finished.record.model_copy(update={"images": finished.record.images | {"test": 20}})
        )
        publish(
            folder, finished, [scored(0, 0.8, 0.6, "plain"), scored(1, 0.7, 0.9, "full"), scored(2, 0.9, 0.7)]
        )
        browser.shows("#verdict", "beats the recipe that was best on validation (plain)")
        assert browser.texts("#model dd")[:2] == ["0.7000", "on 20 test images"]


@pytest.fixture(scope="module")
def unrefitted(images, tmp_path_factory, inline):
    """A fit with a budget of an hour, which was interrupted as its refit began."""

    def interrupt(*arguments):
        raise KeyboardInterrupt

    out = tmp_path_factory.mktemp("fit")
    values = {
        key: value for key, value in settings(images).items() if key in ("model", "modules", "resources")
    }
    with mock.patch.object(RefitTask, "assignment", interrupt), pytest.raises(KeyboardInterrupt):
        thawtune.fit(images, out, "1h", quiet=True, space={"image_size": [16, 24], "probe": True}, **values)
    return thawtune.load(out)


@pytest.mark.thorough
def test_a_resumed_refit_has_its_own_time_left_and_each_new_one_is_seen(folder, unrefitted, browser):
    def once_it_is_shown(*arguments):
        browser.shows("#running", "refit of trial")
        shown.append(browser.texts("#top dd:first-of-type")[1])
        return assignment(*arguments)

    shutil.copytree(unrefitted.folder.location, folder.location)
    browser.shows("#training", "It has not been refitted")
    shown, assignment = [], RefitTask.assignment
    with mock.patch.object(RefitTask, "assignment", once_it_is_shown):
        refit = thawtune.resume(folder.location, quiet=True).refit
    assert shown[0].removesuffix("s").isdecimal()  # under a minute
    browser.shows("#state", "finished")
    for images in (71, 72):  # the same number of bytes
        folder.commit_refit(refit.model_copy(update={"images": images}))
        browser.shows("#training", f"refitted on {images} training")


def test_phases_that_ran_side_by_side_fit_into_the_time_spent(folder, unrefitted, browser):
    def for_40_seconds(number, role):
        epoch = unrefitted[0].best.model_copy(update={"seconds": 40, "finished_at": 1000})
        return unrefitted[0].changed(trial=number, role=role, history=(epoch,), place=None)

    trials = [
        for_40_seconds(number, role) for number, role in enumerate(("probe", "probe", "probe", "searched"))
    ]
    publish(folder, unrefitted, trials, "stopped", seconds=45)
    browser.shows("#phases", "3 probes, 30s")
    assert "1 trial, 10s" in browser.one("#phases").text and browser.texts("#top dd")[0] == "45s"


@pytest.mark.slow
def test_a_suspended_driver_and_a_hung_server_are_announced_until_they_go_on(folder, finished, browser):
    processes = psutil.process_iter(["cmdline"])
    (server,) = (
        one for one in processes if (one.info["cmdline"] or [])[-2:] == ["dashboard", folder.location]
    )
    with subprocess.Popen([sys.executable, "-c", DRIVER, folder.location], stdin=subprocess.PIPE) as process:
        wait_for(lambda: folder.files.sizes("leases"), process)
        publish(folder, finished, [after(finished[0], 1)])
        browser.shows("#running-0", "1 of 3 epochs done")
        for stuck, selector, words in (
            (psutil.Process(process.pid), "#state", "suspended"),
            (server, "#trouble", "does not answer"),
        ):
            stuck.suspend()
            try:  # well before a lease or a request runs out
                wait_for(lambda: words in browser.texts(selector)[0], seconds=30)  # noqa: B023
            finally:
                stuck.resume()
            wait_for(lambda: browser.texts("#trouble, #state") == ["", "running"], seconds=30)
