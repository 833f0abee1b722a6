"""The report and the dashboards, in a real browser."""

import base64
import os
import random
import shutil
import signal
import socket
import urllib.error
import urllib.request

import pytest
from records import trial_with
from samples import finished, settings, thawtune_process, wait_for, write_folder
from selenium import webdriver
from selenium.webdriver.common.by import By

import thawtune
from thawtune.search.store.records import Summary

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromium and chromedriver")
CLASSES = ("$x^$ 花", "<script>document.title='run'<script>", "=SUM(A1)")


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-sync",
        "window-size=1400,1000",
    ]
    flags += ["disable-background-networking", "disable-component-update", "disable-dev-shm-usage"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


@pytest.fixture(scope="module")
def results(tmp_path_factory, inline):
    space = {
        "lr": {"min": 1e-3, "max": 1e-1, "log": True},
        "head_epoch": [None, 1],
        "custom": {"note": "<b>x</b>"},
    }
    search = {"algorithm": "random", "pruner": "asha", "rungs": [1], "trials": 9, "metric": "loss"}
    images = write_folder(tmp_path_factory.mktemp("odd"), 15, classes=CLASSES)
    return thawtune.run(settings(images, space, search=search), tmp_path_factory.mktemp("run"), quiet=True)


def cells(browser, selector):
    return [cell.get_attribute("textContent") for cell in browser.find_elements(By.CSS_SELECTOR, selector)]


def test_the_report_shows_every_part_offline_and_names_stay_text(results, browser):
    browser.get(f"file://{thawtune.report(results.folder.location)}")
    assert f"{results.best_trial.best_value:.4f}" in browser.find_element(By.ID, "verdict").text
    assert len(cells(browser, "#contenders td:first-child")) == 4
    assert cells(browser, "#leaderboard td:first-child") == [str(trial.trial) for trial in results.top(99)]
    assert cells(browser, "#classes td:first-child") == list(CLASSES)
    assert cells(browser, "#classes td:last-child") == ["3"] * 3
    for name in ("schedule", "curves", "compute", "importances", "confusion"):
        assert browser.find_element(By.ID, name).get_property("naturalWidth") > 200
    assert not browser.find_elements(By.CSS_SELECTOR, "script, td b") and browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    chart = base64.b64decode(
        browser.find_element(By.ID, "confusion").get_attribute("src").partition(",")[2]
    ).decode()
    assert "$x^$ 花" in chart and "&lt;script&gt;" in chart


@pytest.mark.parametrize("count", [0, 500])
def test_the_report_works_before_the_first_epoch_and_at_500_trials(results, browser, tmp_path, count):
    rng, like = random.Random(0), results.trials[-1]
    shutil.copytree(results.folder.location, tmp_path, dirs_exist_ok=True)
    trials = []
    for number in range(count):
        config = like.config | {"lr": rng.uniform(1e-3, 1e-1)}
        made = trial_with(number, [0.5] * 3, config=config, drawn=like.drawn, tuned=like.tuned).changed(
            goal=like.goal
        )
        history = [epoch.model_copy(update={"metrics": {"val_loss": rng.random()}}) for epoch in made.history]
        trials.append(made.changed(history=tuple(history)))
    thawtune.load(tmp_path).folder.write_views(Summary(state="stopped", trials=trials))
    browser.get(f"file://{thawtune.report(tmp_path)}")
    assert (
        browser.execute_script("return document.querySelectorAll('#leaderboard td:first-child').length")
        == count
    )
    assert browser.execute_script("return document.body.scrollHeight") < 3500
    assert (tmp_path / "report.html").stat().st_size < 2_000_000


def test_both_dashboards_show_the_sweep_on_loopback_and_stop_on_ctrl_c(results, browser):
    process = thawtune_process("dashboard", results.folder.location)
    try:
        lines = iter(process.stdout.readline, "Press Ctrl-C to stop both.\n")
        board, optuna = [
            line.split()[-1] for _, line in zip(range(20), lines, strict=False) if "http://127.0.0.1:" in line
        ]
        text = """const all = node => [...node.childNodes, ...(node.shadowRoot ? [node.shadowRoot] : [])]
            .map(child => child.nodeType == 3 ? child.data : all(child)).join(' ');
            return all(document.body)"""
        for address, words in (
            (f"{board}#timeseries", ["001_full_fine-tuning", "val_accuracy", "Clear all pins"]),
            (f"{board}?tab#hparams", ["head_epoch", "000_classifier_only"]),
            (f"{optuna}dashboard/studies/0/trials", ["Trial 8", "Pruned"]),
            (f"{optuna}dashboard/studies/0", ["val_loss"]),
        ):
            browser.get(address)
            wait_for(
                lambda words=words: all(word in browser.execute_script(text) for word in words), seconds=60
            )
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(urllib.request.Request(board, headers={"Host": "elsewhere.test"}))
    finally:
        process.send_signal(signal.SIGINT)
        finished(process)
    for address in (board, optuna):
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", int(address.split(":")[2].strip("/"))))
