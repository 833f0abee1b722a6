"""The page as a file, in a real browser."""

import shlex
import shutil

import pytest
from records import many_like
from samples import settings, wait_for, write_folder
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

import thawtune
from thawtune.cli import main
from thawtune.search.store.records import Summary

CLASSES = ("$x^$ 花 " + "long" * 30, "<!--<script>document.title='run'<script>", "=SUM(A1)")
MARKUP = ["<b>x</b>", "</script><a href='https://elsewhere.test'>y</a>"]
NUMBERS = "#leaderboard td:first-child"


@pytest.fixture(scope="module")
def results(tmp_path_factory, inline):
    space = {
        "lr": {"min": 1e-3, "max": 1e-1, "log": True},
        "head_epoch": [None, 1],
        "custom": {"note": MARKUP},
    }
    search = {"algorithm": "random", "pruner": "asha", "rungs": [1], "trials": 9, "metric": "loss"}
    images = write_folder(tmp_path_factory.mktemp("odd"), 15, classes=CLASSES)
    return thawtune.run(settings(images, space, search=search), tmp_path_factory.mktemp("run"), quiet=True)


@pytest.fixture
def page(results, browser):
    browser.visit(f"file://{thawtune.report(results)}")
    yield browser
    assert browser.problems() == []


@pytest.fixture
def show(results, browser, tmp_path):
    """Opens the report of a copy that has other trials."""

    def shown(trials, at=""):
        shutil.copytree(results.folder.location, tmp_path, dirs_exist_ok=True)
        thawtune.load(tmp_path).folder.write_views(
            Summary(state="stopped", message="why", trials=list(trials))
        )
        browser.visit(f"file://{thawtune.report(tmp_path)}{at}")
        return browser

    yield shown
    assert browser.problems() == []


def numbers(trials):
    return [str(trial.trial) for trial in trials]


def test_it_shows_every_part_offline_and_names_stay_text(results, page):
    best = results.best_trial
    assert f"The best is {best.name}, with val_loss {best.best_value:.4f}" in page.one("#verdict").text
    assert len(page.texts("#contenders a")) == 4 and page.texts(NUMBERS) == numbers(results.top(99))
    assert page.texts("#leaderboard td:nth-child(2)") == [f"{t.best_value:.4f}" for t in results.top(99)]
    assert sorted(page.texts("#classes td:first-child")) == list(CLASSES)
    assert page.texts("#classes td:nth-child(3)") == ["3"] * 3
    assert set(page.texts("#importance td:first-child")) == {"lr", "head_epoch", "note"}
    wrong = round(9 * (1 - best.best.metrics["val_accuracy"]))
    widths = page.picture_widths("img")
    assert widths == [40] * wrong and wrong
    Select(page.one("#choose-key")).select_by_value("note")
    assert set(page.texts("#key-chart .xtick")) == {MARKUP[0], f"…{MARKUP[1][-17:]}"}
    assert page.title.endswith("· thawtune") and not page.texts("#page script, td b, [data-chart] a")
    assert page.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_the_leaderboard_sorts_and_filters_and_the_curves_follow(results, page):
    page.one("[data-sort='key lr']").click()
    by_rate = sorted(results.trials, key=lambda trial: trial.config["lr"])
    assert page.texts(NUMBERS) == numbers(by_rate)
    page.one("[data-sort='key lr']").click()
    assert page.texts(NUMBERS)[0] == str(by_rate[-1].trial)
    page.one("[data-sort=trial]").click()
    Select(page.one("#choose-status")).select_by_value("pruned")
    pruned = [trial for trial in results.trials if trial.status == "pruned"]
    assert pruned and page.texts(NUMBERS) == numbers(pruned)
    drawn = {number for trace in page.traces("curves-chart") for number in trace["customdata"]}
    assert drawn - {None} == {trial.trial for trial in pruned}
    Select(page.one("#choose-status")).select_by_value("")
    page.one("[name=words]").send_keys("HEAD_epoch=1")
    assert page.texts(NUMBERS) == numbers(t for t in results.trials if t.config["head_epoch"] == 1)


@pytest.mark.thorough
def test_a_curve_names_its_trial_between_its_points_too_and_opens_it(results, show):
    trial = results.trials[1]
    page = show([trial])
    chart = page.one("#curves-chart")
    page.execute_script("arguments[0].scrollIntoView()", chart)
    first, second = chart.find_elements("css selector", ".point")[:2]
    halfway = [(second.rect[axis] - first.rect[axis]) / 2 for axis in "xy"]
    ActionChains(page).move_to_element_with_offset(first, *halfway).perform()
    page.shows("#curves-chart .hovertext", trial.name)
    ActionChains(page).click().perform()
    page.shows("#trial-title", "Trial 1 (full fine-tuning)")


def test_the_keyboard_alone_finds_why_a_trial_stopped_and_returns_to_its_place(results, page):
    trial = next(trial for trial in results.top(99) if trial.status == "pruned")
    for _ in range(80):
        ActionChains(page).send_keys(Keys.TAB).perform()
        if page.switch_to.active_element.text == "pruned":
            break
    link, place = page.switch_to.active_element, page.execute_script("return scrollY")
    link.send_keys(Keys.ENTER)
    page.shows("#reason", trial.reason)
    assert page.current_url.endswith(f"#trial/{trial.trial}") and not page.one("#overview").is_displayed()
    ActionChains(page).key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).send_keys(
        Keys.ENTER
    ).perform()
    wait_for(lambda: page.one("#overview").is_displayed(), seconds=10)
    assert page.switch_to.active_element == link and page.execute_script("return scrollY") == place > 0


def test_a_trial_has_an_address_with_its_config_and_traceback(results, show):
    failed = results.trials[5].changed(status="failed", reason=MARKUP[0], traceback=MARKUP[1], history=())
    page = show([results.trials[0], failed], "#trial/5")
    assert (page.one("#reason").text, page.one("#traceback pre").text) == tuple(MARKUP)
    config = dict(zip(page.texts("#config td:first-child"), page.texts("#config td:last-child"), strict=True))
    assert list(config) == list(failed.config) and float(config["lr"]) == failed.config["lr"]
    page.execute_script("location.hash = 'trial/77'")
    page.shows("#trial-title", "The sweep has no trial 77.")


def test_a_pruned_winners_schedule_has_only_the_epochs_that_ran(results, show):
    trial = results.trials[2]  # the classifier for one epoch of three, then all
    page = show([trial.changed(status="pruned", history=trial.history[:2])])
    assert page.traces("schedule-chart")[0]["z"] == [[0, 1]] * 4 + [[1, 1]]
    assert "2 of 3 planned epochs ran" in page.one("#schedule").text


def test_a_score_is_rounded_as_the_commands_round_it(results, show):
    trial = results.trials[0]
    page = show([trial.changed(history=(trial.best.model_copy(update={"metrics": {"val_loss": 25 / 32}}),))])
    assert page.texts("#model dd")[2] == page.texts("#leaderboard td")[1] == f"{25 / 32:.4f}" == "0.7812"


def test_on_a_phone_nothing_is_too_wide_and_the_curves_keep_their_size(page):
    with page.with_screen(390, 844):
        page.refresh()
        window, content = page.execute_script("return [innerWidth, document.documentElement.scrollWidth]")
        assert content <= window == 390
        assert page.one("#curves-chart .nsewdrag").rect["width"] > 270
        assert page.one("#curves-chart .ytick text").rect["height"] >= 12


def test_it_works_before_the_first_epoch(show):
    assert "No trial has finished an epoch yet." in show([]).one("#verdict").text


@pytest.mark.thorough
def test_many_trials_come_a_page_at_a_time(results, show, tmp_path):
    page = show(many_like(results.trials[3], 500))
    page.one("[data-page='1']").click()
    assert page.texts(NUMBERS) == numbers(thawtune.load(tmp_path).top(40)[20:])
    assert page.one("#leaderboard .shown").text == "21 to 40 of 500 trials"


def test_the_top_has_the_model_and_a_command_that_exports_it(results, show, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trial = results.trials[2]  # the classifier for one epoch of three, then all
    last = trial.history[2].model_copy(update={"metrics": {"val_loss": 0.25}})
    page = show([trial.changed(history=(*trial.history[:2], last))])
    assert page.texts("main section h2")[0] == "Your model so far"
    assert page.texts("#model .lead") == ["tiny:network at 16 pixels"]
    rate = f"{trial.config['lr']:.3g}"
    assert page.one("#training").text == (
        f"Tuned for 3 epochs at a rate of {rate}: 5 of its 5 blocks from epoch 1 on, after 1 at first."
    )
    figures = page.texts("#model dd:first-of-type")
    assert (
        figures[1] == "0.2500" and figures[2].endswith(" ms") and "no test split" in page.one("#model").text
    )
    page.one("[data-copy=export]").click()
    command = page.execute_script("return getSelection().toString()")
    shutil.copytree(results.folder.location, tmp_path, dirs_exist_ok=True)  # with the real trials again
    assert main(shlex.split(command)[1:]) == 0 and (tmp_path / "model/model.json").exists()


@pytest.mark.thorough
def test_find_takes_what_the_page_and_the_terminal_show(results, show):
    slow, fast = results.trials[3:5]
    slow = slow.changed(status="pruned", config=slow.config | {"lr": 4.0004e-05, "head_epoch": None})
    fast = fast.changed(status="completed", config=fast.config | {"lr": 0.004, "head_epoch": 1})
    page = show([results.trials[1].changed(status="failed"), slow, fast])
    assert "4e-05" in page.texts("#row-3 td")
    searches = {
        "lr=4e-05": ["3"],
        "LR = 0.00004": ["3"],
        "lr=4.0004e-5": ["3"],
        "lr=4e-3": ["4"],
        "status=pruned": ["3"],
        "status=pruned head_epoch=null": ["3"],
        "head epoch=1": ["4"],
        "kind=full fine-tuning": ["1"],
        "trial=4": ["4"],
        "status=prun": [],
        "nothing=1": [],
    }
    found = {}
    for search in searches:
        page.type_over("[name=words]", search)
        found[search] = page.texts(NUMBERS)
    assert found == searches


def test_a_laptop_shows_a_trials_rate_and_reason_without_scrolling_or_backticks(results, show):
    reason = "`thawtune stop` was called, " + "and then it said much more " * 3
    page = show([results.trials[3].changed(status="pruned", reason=reason), results.trials[4]])
    with page.with_screen(1280, 720):
        right = page.each("#leaderboard .scroll", "node.getBoundingClientRect().right")[0]
        for selector in ("[data-sort='key lr']", "#row-3 .reason"):
            assert page.each(selector, "node.getBoundingClientRect().right")[0] <= right
    assert page.texts("#row-3 .reason code") == ["thawtune stop"] and "`" not in page.texts("main")[0]
    page.one("#row-3 a").click()
    page.shows("#reason code", "thawtune stop")


@pytest.mark.thorough
def test_a_loss_that_blows_up_leaves_the_axis_to_the_others_until_a_double_click(results, show):
    def with_losses(trial, *losses):
        history = [trial.best.model_copy(update={"metrics": {"val_loss": loss}}) for loss in losses]
        return trial.changed(history=tuple(history))

    first, second, third = results.trials[:3]
    page = show([with_losses(first, 1.0, 0.5), with_losses(second, 1.2, 0.9), with_losses(third, 1.1, 7e4)])
    chart = page.scroll_to("#curves-chart")
    low, high = wait_for(lambda: page.traces("curves-chart") and page.ranges("curves-chart")[1], seconds=10)
    assert 0.4 < low < 0.5 and 1.2 < high < 1.3
    ActionChains(page).double_click(chart).perform()
    wait_for(lambda: page.ranges("curves-chart")[1][1] > 7e4, seconds=10)
    page.one("[data-unzoom=curves-chart]").click()
    wait_for(lambda: page.ranges("curves-chart")[1] == [low, high], seconds=10)
    assert "#trial" not in page.current_url
