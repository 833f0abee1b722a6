"""The live page in a real browser, while the test itself writes what a driver would."""

import shutil
import subprocess
import sys
import time

import psutil
import pytest
from browsing import dashboard
from samples import settings, wait_for
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

import thawtune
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
        shutil.copytree(finished.folder.location, folder.location, dirs_exist_ok=True)
    for trial in trials:
        folder.commit_trial(trial)
    values = {"at": time.time(), "seconds": 600, "left": 400, "trials": None, "phase": "searching"}
    folder.write_pace(Pace(**values | pace))
    folder.write_views(
        Summary(state=state, message="`thawtune stop` was called" * (state == "stopped"), trials=trials)
    )


def after(trial, epochs):
    return trial.changed(status="running", history=trial.history[:epochs])


def test_before_the_first_record_it_says_what_the_run_is_doing(folder, finished, browser):
    with Lease(folder.files, "listing the images") as lease:
        browser.shows("#waiting", "The run is startingIt is listing the images.")
        lease.announce("planning the trials")
        browser.shows("#waiting", "It is planning the trials.")
        publish(folder, finished, [])
        browser.shows("#why", "It is planning the trials.")
        lease.announce("")
        browser.shows("#state", "running")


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
        assert zoomed[0] != whole[0] and zoomed[1] != whole[1]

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
    def scoring(trial, value):
        return trial.changed(
            history=(trial.best.model_copy(update={"metrics": {"val_accuracy": value, "val_loss": 1}}),)
        )

    with Lease(folder.files):
        publish(
            folder,
            finished,
            [scoring(finished[0], 0.5).changed(place=0), after(scoring(finished[1], 0.75), 1)],
        )
        browser.shows("#verdict", "But trial 1 has reached 0.7500, and is judged when it ends.")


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
