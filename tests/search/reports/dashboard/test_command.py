"""`thawtune dashboard` in a real browser."""

import contextlib
import json
import shutil
import socket
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import psutil
import pytest
import servers
from browsing import dashboard
from samples import finished, settings, sweep_file, thawtune_process, wait_for
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

import thawtune
from thawtune.cli import main

EVERY_TEXT = """const all = node => [...node.childNodes, ...(node.shadowRoot ? [node.shadowRoot] : [])]
    .map(child => child.nodeType == 3 ? child.data : all(child)).join(' ');
    return all(document.body)"""


@pytest.fixture(scope="module")
def images(images, tmp_path_factory):
    """With validation images that are labelled wrongly, so that there are mistakes and the loss rises."""
    root = shutil.copytree(images, tmp_path_factory.mktemp("noisy") / "images")
    for path in (root / "val/red").glob("00[0-3].png"):
        path.rename(root / "val/blue" / f"red {path.name}")
    return root


@pytest.fixture(scope="module")
def results(images, tmp_path_factory, inline):
    space = {"lr": {"min": 1e-3, "max": 0.3, "log": True}, "head_epoch": [None, 1]}
    search = {"algorithm": "random", "pruner": "asha", "rungs": [1], "trials": 6, "metric": "loss"}
    return thawtune.run(settings(images, space, search=search), tmp_path_factory.mktemp("run"), quiet=True)


@pytest.fixture(scope="module")
def addresses(results, tmp_path_factory):
    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path_factory.getbasetemp().glob(pattern)}

    pattern = f"{results.folder.location.rpartition('/')[2]}/**/*"
    before = files()
    with dashboard(results.folder.location) as served:
        yield served
    assert files() == before and before
    for address in served:
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", urlsplit(address).port))


def at(address, path):
    """Another path of the same server, with the token."""
    return address.replace("/?", f"/{path}?")


def bare(address):
    return address.partition("?")[0]


def visit_until(browser, address, *words):
    browser.visit(address)
    wait_for(lambda: all(word in browser.execute_script(EVERY_TEXT) for word in words), seconds=60)


def test_the_page_is_the_report_with_links_and_fetches_only_from_its_server(
    results, addresses, browser, tmp_path
):
    page, *tools = addresses
    browser.visit(f"file://{thawtune.report(results, tmp_path / 'report.html')}")
    report = browser.texts("main")
    browser.visit(page)
    wait_for(lambda: browser.texts("main") == report and report, seconds=30)
    assert [link.get_attribute("href") for link in browser.find_elements("css selector", "nav a")] == list(
        map(bare, tools)
    )
    fetched = browser.execute_script(
        "return performance.getEntriesByType('resource').map(entry => entry.name)"
    )
    assert fetched and all(name.startswith(bare(page)) for name in fetched) and browser.problems() == []


def test_all_three_keep_to_loopback_and_refuse_foreign_names(addresses):
    ports = {urlsplit(address).port for address in addresses}
    listening = [c.laddr for c in psutil.net_connections() if c.status == "LISTEN" and c.laddr.port in ports]
    assert [place.ip for place in listening] == ["127.0.0.1"] * 3
    for address in addresses:
        assert urlopen(Request(address, headers={"Host": "localhost:1234"})).status == 200
        for name in ("elsewhere.test", "localhost.elsewhere.test:80"):
            with pytest.raises(HTTPError, match="403"):
                urlopen(Request(address, headers={"Host": name}))
    with pytest.raises(HTTPError, match="405"):
        urlopen(Request(at(addresses[0], "news"), b"{}"))
    with pytest.raises(HTTPError, match="404"):
        urlopen(at(addresses[0], "sweep.json"))


def test_all_three_answer_only_with_the_token(addresses):
    token = addresses[0].partition("?token=")[2]
    assert len(token) >= 32
    for address, path in zip(addresses, ("news", "data/runs", "api/studies/0"), strict=True):
        for wrong in ("", "?token=", f"?token={token[:-1]}", "?token=%C3%A9"):
            for place in ("", path):
                with pytest.raises(HTTPError, match="403"):
                    urlopen(bare(address) + place + wrong)
        assert (
            urlopen(Request(bare(address) + path, headers={"Authorization": f"token {token}"})).status == 200
        )


@pytest.mark.thorough
def test_the_printed_address_of_the_page_also_opens_the_tools_that_it_links_to(addresses, browser):
    browser.visit(bare(addresses[0]))
    browser.delete_all_cookies()
    visit_until(browser, bare(addresses[2]), "with its token")
    browser.visit(addresses[0])
    wait_for(lambda: browser.texts("nav a"), seconds=30)
    visit_until(
        browser, browser.find_elements("css selector", "nav a")[1].get_attribute("href"), "Best Trial"
    )
    browser.problems()  # the refusal


@pytest.mark.thorough
def test_optuna_has_our_numbers_scores_and_winner_and_offers_no_change(results, addresses, browser):
    optuna = addresses[2]
    for path, method in (("rename", "POST"), ("note", "PUT"), ("0/note", "PUT"), ("", "DELETE")):
        with pytest.raises(HTTPError, match="405"):
            urlopen(Request(at(optuna, f"api/studies/0/{path}"), b"{}", method=method))
    study = json.load(urlopen(at(optuna, "api/studies/0")))
    assert [(t["number"], t["values"]) for t in study["trials"]] == [
        (t.trial, [t.best_value]) for t in results.trials
    ]
    assert [trial["number"] for trial in study["best_trials"]] == [results.best_trial.trial]
    for path, words, icons in (
        ("dashboard/studies/0/trials", ["Trial 8", "Pruned"], ["Edit", "RateReview"]),
        ("dashboard", ["MINIMIZE"], ["DriveFileRenameOutline", "Delete", "AddBox"]),
    ):
        visit_until(browser, at(optuna, path), *words)
        assert not [icon for icon in icons if browser.one(f"[data-testid={icon}Icon]").is_displayed()]


@pytest.mark.thorough
def test_tensorboard_has_each_trials_best_score_under_its_number(results, addresses, browser):
    board = addresses[1]
    assert any(trial.best_value != trial.last_value for trial in results.trials)
    query = {"allowedStatuses": ["STATUS_UNKNOWN"], "startIndex": 0, "sliceSize": 99}
    address, as_text = at(board, "data/plugin/hparams/session_groups"), {"Content-Type": "text/plain"}
    groups = json.load(urlopen(Request(address, json.dumps(query).encode(), as_text)))
    scores = {
        int(group["name"][:3]): metric["value"]
        for group in groups["sessionGroups"]
        for metric in group["metricValues"]
        if metric["name"]["tag"] == "best_val_loss"
    }
    assert scores == pytest.approx({trial.trial: trial.best_value for trial in results.trials})
    visit_until(browser, f"{board}#timeseries", "001_full_fine-tuning", "val_loss", "Clear all pins")
    visit_until(browser, f"{board}&tab#hparams", "head_epoch", "000_classifier_only", "best_val_loss")


def test_a_folder_that_can_hold_no_sweep_and_a_taken_port_are_refused(images, results, capsys):
    assert main(["dashboard", str(images)]) == 2 and "is not a run folder" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        process = thawtune_process("dashboard", results.folder.location, "--port", taken.getsockname()[1])
        assert finished(process, 2).startswith("Error: --port: cannot listen")


def use_the_page(browser):
    """Zoom, filter, sort, focus and scroll. Return a check that an update has disturbed none of it."""
    Select(browser.one("#choose-metric")).select_by_value("val_loss")
    plot = browser.scroll_to("#curves-chart")
    y_axis = "return document.getElementById('curves-chart').layout.yaxis"
    whole = browser.execute_script(y_axis)["range"]
    ActionChains(browser).drag_and_drop_by_offset(plot, 100, 80).perform()
    zoom = wait_for(lambda: (now := browser.execute_script(y_axis)["range"]) != whole and now, seconds=10)
    browser.one("[name=words]").send_keys("trial")
    for _ in range(2):
        browser.one("[data-sort=trial]").click()
    link = browser.one("#row-0 a")
    browser.execute_script("arguments[0].focus()", link)
    where_it_is = "return document.getElementById('leaderboard').getBoundingClientRect().top"
    browser.execute_script("document.getElementById('leaderboard').scrollIntoView()")
    place = browser.execute_script(where_it_is)

    def check():
        assert browser.switch_to.active_element == link
        assert browser.execute_script(where_it_is) == pytest.approx(place, abs=1)
        assert browser.one("[name=words]").get_property("value") == "trial"
        axis = browser.execute_script(y_axis)
        assert (axis["title"]["text"], axis["range"]) == ("val_loss", zoom)

    return check


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "browser"), [("disk", "firefox"), ("S3", "chromium")], indirect=["browser"]
)
def test_it_follows_a_sweep_from_before_its_start_through_stops_to_a_kill(images, tmp_path, browser, where):
    space = {"lr": [0.01, 0.02, 0.03, 0.04], "custom": {"marks": str(tmp_path)}}
    values = settings(images, space, callbacks="tiny:holds", search={"max_concurrent": 1})
    holds = [tmp_path / f"{lr} 1" for lr in space["lr"][1:]]
    with contextlib.ExitStack() as stack:
        out = f"{stack.enter_context(servers.s3()).address}/run" if where == "S3" else tmp_path / "run"
        for hold in holds:
            hold.touch()
            stack.callback(hold.unlink, missing_ok=True)
        with dashboard(out) as (page, board, _):
            browser.visit(page)
            browser.shows("#waiting", "Waiting for the sweep")
            stack.callback(
                (process := thawtune_process("run", sweep_file(tmp_path, values), "--out", out)).kill
            )
            browser.shows("#waiting", "The run is starting", process)
            browser.shows("#running-1", "1 of 3 epochs done", process)
            speed = thawtune.load(out).folder.trial(1).history[0].images_per_second
            assert f"{speed:,.0f} images/s" in browser.one("#running-1").text
            assert browser.one("#state").text == "running" and "1 of 4" in browser.one("#top").text
            assert len(json.load(urlopen(at(board, "data/runs")))) == 2

            check_nothing_moved = use_the_page(browser)

            assert "Trial 1 stops" in finished(thawtune_process("stop", out, "--trial", 1))
            browser.shows("#running-1", "stopping", process)
            holds[0].unlink()
            browser.shows("#running-2", "1 of 3 epochs done", process)
            assert browser.texts("#leaderboard td:nth-child(3)") == ["running", "pruned", "completed"]
            check_nothing_moved()

            finished(thawtune_process("stop", out))
            browser.shows("#state", "stopping", process)
            holds[1].unlink()
            assert "thawtune resume" in finished(process)
            browser.shows("#state", "stopped")
            assert browser.texts("#row-2 td")[2:4] == ["interrupted", "2/3"]

            stack.callback((process := thawtune_process("resume", out)).kill)
            browser.shows("#running-3", "1 of 3 epochs done", process)
            process.kill()
            holds[2].unlink()
            process.communicate()
            browser.shows("#state", "dead")
            assert not browser.texts("#running") and browser.texts("#row-3 .state") == ["interrupted"]
            best = json.loads(finished(thawtune_process("best", out, "--json")))
            assert browser.texts("#model dd")[2:4] == [f"{best['value']:.4f}", f"trial {best['trial']}"]
            assert len(json.load(urlopen(at(board, "data/runs")))) == 4
            wait_for(lambda: browser.texts("#confusions figure"), seconds=30)
            assert browser.problems() == []
        browser.shows("#trouble", "does not answer")
