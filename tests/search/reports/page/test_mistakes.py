"""The winner's mistakes in a real browser: in a report, and on the live page, which fetches its pictures."""

from collections import Counter
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pytest
from browsing import dashboard
from samples import CLASSES, picture, settings, write_folder
from selenium.webdriver import Keys

import thawtune

FIGURES = "#confusions figure"


@pytest.fixture(scope="module")
def results(tmp_path_factory, inline):
    root = tmp_path_factory.mktemp("images")
    write_folder(root / "train", 4)
    rng = np.random.default_rng(1)
    for label, name in enumerate(CLASSES):
        (root / "val" / name).mkdir(parents=True)
        for number in range(30):
            picture(label, rng, (600, 400)).save(
                root / "val" / name / f"a_long_name_from_a_camera_{number:04}.jpg"
            )
    return thawtune.run(settings(root, {"lr": 1e-9}, epochs=1), tmp_path_factory.mktemp("run"), quiet=True)


@pytest.fixture(scope="module")
def live(results):
    with dashboard(results.folder.location) as (address, *_):
        yield address


@pytest.fixture(params=["report", "live"])
def page(request, results, browser):
    is_live = request.param == "live"
    browser.visit(request.getfixturevalue("live") if is_live else f"file://{thawtune.report(results)}")
    browser.shows(f"{FIGURES} figcaption", ".jpg")
    yield browser
    assert browser.problems() == []


def every_path(page):
    """Turn the pages to the end. Each picture has to be there, with a caption that is not cut off."""
    paths = []
    while True:
        widths = page.picture_widths(f"{FIGURES} img")
        paths += (shown := page.each(FIGURES, "node.title"))
        assert len(widths) == len(shown) and all(widths)
        assert not any(page.each(f"{FIGURES} figcaption *", "node.scrollWidth > node.parentNode.clientWidth"))
        turns = page.find_elements("css selector", "[data-pager=mistakes]")
        if not turns or turns[1].get_attribute("aria-disabled") == "true":
            return paths
        turns[1].click()


@pytest.mark.matrix
def test_every_mistake_is_reached_and_the_matrix_chooses_among_them(results, page):
    errors = results.errors()
    assert len(errors) > 48 and sorted(every_path(page)) == sorted(error["path"] for error in errors)
    (label, predicted), _ = Counter((error["label"], error["predicted"]) for error in errors).most_common()[
        -1
    ]
    page.one(f"#matrix [data-value='{CLASSES.index(label)} {CLASSES.index(predicted)}']").click()
    assert page.texts("#chosen-mistakes") == [f"{label} taken for {predicted}"]
    of_the_pair = {e["path"] for e in errors if (e["label"], e["predicted"]) == (label, predicted)}
    assert set(every_path(page)) == of_the_pair
    page.one(f"#classes [data-value='{CLASSES.index(label)}']").click()
    assert set(every_path(page)) == {error["path"] for error in errors if error["label"] == label}
    page.one("#mistakes .controls [data-value='']").click()
    assert page.texts("#mistakes .shown") == [f"1 to 24 of {len(errors)} mistakes"]


def test_a_mistake_is_enlarged_and_the_arrow_keys_go_on_past_its_page(page):
    page.one("[data-pager=mistakes][data-page='1']").click()
    following = page.each(FIGURES, "node.title")[0]
    page.one("[data-pager=mistakes][data-page='0']").click()
    last = page.one(f"{FIGURES}:last-child button")
    last.send_keys(Keys.ENTER)
    page.press(Keys.ARROW_RIGHT)
    assert page.picture_widths("#viewer img") == [600] and page.one("#viewer img").rect["width"] > 600
    assert following in page.one("#viewer").text
    page.press(Keys.ESCAPE)
    assert not page.texts("#viewer[open]") and page.switch_to.active_element == last


def test_the_server_gives_only_this_sweeps_validation_images_and_only_with_the_token(results, live):
    base, _, token = live.partition("?")
    urlopen(f"{base}news?{token}")
    own = f"{base}pictures/{results.record.id}"
    assert urlopen(f"{own}/89/small?{token}").headers["Content-Type"] == "image/jpeg"
    refused = {
        f"{own}/0/small": 403,
        f"{own}/90/small?{token}": 404,
        f"{base}pictures/0/0/small?{token}": 404,
    }
    for address, status in refused.items():
        with pytest.raises(HTTPError, match=str(status)):
            urlopen(address)
