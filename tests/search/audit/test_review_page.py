"""A review in a real browser, from the first key to the data that a sweep then reads."""

import csv
import shlex
import shutil
from pathlib import Path

import pandas
import pytest
from PIL import Image
from samples import write_folder
from selenium.webdriver import ActionChains, Keys
from tinted import TAGS, write_split

import thawtune
from thawtune.arguments import build_parser
from thawtune.search.audit.review_page import review_command
from thawtune.spaces.data_source import data_source
from thawtune.trainables.data.sources.lister import list_data
from thawtune.trainables.problems.named_values import label_values

QUICK = {"model": "tiny:colours", "image_size": 32}
BLUE, GREEN, ODD = CLASSES = ("=blue", 'green, "dark"', "<img src=x onerror=alert(1)>")
STRAYS = 4


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Some of the odd class lie among the blue, and two green images have copies."""
    root = tmp_path_factory.mktemp("review") / "my images; é"
    for seed, split in enumerate(("train", "val")):
        write_folder(root / split, 30, seed, classes=CLASSES, tint=55)
    for number in range(STRAYS):
        (root / f"train/{ODD}/00{number}.png").rename(root / f"train/{BLUE}/stray {number}.png")
    for number in (1, 2):
        Image.open(root / f"val/{GREEN}/00{number}.png").resize((60, 48)).save(
            root / f"train/{GREEN}/copy {number}.jpg"
        )
    return root


@pytest.fixture(scope="module")
def audited(root, tmp_path_factory):
    return thawtune.audit(root, tmp_path_factory.mktemp("audit #1"), **QUICK)


def reload(browser):
    browser.refresh()
    browser.shows("h1", "Audit of")


def open_review(browser, values):
    browser.visit(f"file://{Path(values['page']).as_posix().replace('#', '%23')}")
    browser.shows("h1", "Audit of")
    browser.execute_script("localStorage.clear()")
    reload(browser)


@pytest.fixture
def page(audited, browser):
    open_review(browser, audited)
    yield browser
    assert browser.problems() == []


def download(page, folder):
    page.press("d")
    return page.downloaded("review.csv", folder)


def rows_of(review):
    with open(review, newline="", encoding="utf-8-sig") as file:
        return [tuple(row[:3]) for row in csv.reader(file)]


def labels_by_command(page):
    """Read the data as the page's command would."""
    arguments = build_parser().parse_args(shlex.split(page.texts("#command")[0])[1:])
    return {
        entry.name: entry.label
        for entry in list_data(data_source(arguments.data, arguments.set).data).entries
    }


def test_a_suspect_stands_large_beside_typical_images_of_both_classes_on_a_laptops_screen(audited, page):
    suspects = {one["path"] for one in audited["suspect_labels"]}
    assert f"labelled {BLUE}, but looks like {ODD}" in page.one("#remark").text
    assert page.texts(".panel h3") == [f"Typical of {BLUE}", f"Typical of {ODD}"]
    for place, name in enumerate((BLUE, ODD), 1):
        shown = page.each(f".panel:nth-child({place}) figure", "node.title")
        assert len(shown) == 4 and {Path(path).parent.name for path in shown} == {name}
        assert not any(path.endswith(typical) for path in suspects for typical in shown)
    assert all(page.picture_widths("img"))
    with page.with_screen(1366, 680):
        assert page.one("#stage > figure img").rect["height"] >= 280
        assert page.each("#choices", "node.getBoundingClientRect().bottom")[0] <= 680
    with page.with_screen(390, 844):
        assert page.execute_script("return document.documentElement.scrollWidth") <= 390
    page.press("z")
    assert page.one("#viewer img").rect["height"] > 500
    page.press("x", Keys.ESCAPE)  # no key decides behind a dialog
    assert page.texts("[data-tab=labels]")[0].startswith("Suspect labels: 0 of")


def test_decisions_by_keyboard_survive_a_reload_and_reach_the_pages_command(root, audited, page):
    before = {path: path.read_bytes() for path in root.glob("*/*/*")}
    first, second, third, fourth = (one["path"] for one in audited["suspect_labels"][:STRAYS])
    page.press("r", "k", "x", "o", "g", Keys.ENTER)
    page.press("t", "2", "x", "u")
    copy = audited["near_duplicates"][0]
    reload(page)
    assert page.one("#number").get_property("value") == "2" and page.texts("#strip button") == [
        "one stays",
        "2",
    ]

    review = download(page, Path(audited["page"]).parent)
    assert rows_of(review) == [
        ("path", "action", "label"),
        (first, "relabel", ODD),
        (second, "keep", ""),
        (third, "exclude", ""),
        (fourth, "relabel", GREEN),
        (copy["original_path"], "exclude", ""),
        (copy["path"], "keep", ""),
    ]
    expected = {str(path): path.parent.name for path in before} | {first: ODD, fourth: GREEN}
    del expected[third], expected[copy["original_path"]]
    assert labels_by_command(page) == expected
    assert {path: path.read_bytes() for path in root.glob("*/*/*")} == before


def test_no_reload_loses_a_decision(page):
    for _ in range(12):
        page.press("k")
        reload(page)
        assert "1 of" in page.texts("[data-tab=labels]")[0]
        page.execute_script("localStorage.clear()")
        reload(page)


def test_the_mouse_goes_to_any_finding_and_accepts_all_suggested_copies(audited, page, tmp_path):
    page.type_over("#number", "3", Keys.ENTER)
    page.press("x")
    page.one("[data-go='2']").click()
    assert page.texts("#decision") == ["Left out."]
    page.one("[data-choice='0']").click()
    page.one("[data-tab=copies]").click()
    assert "They lie across splits." in page.one("#remark").text
    page.one("[data-command=accept]").click()
    actions = {path: action for path, action, _ in rows_of(download(page, tmp_path))}
    assert actions[audited["suspect_labels"][2]["path"]] == "keep"
    assert {path for path in actions if actions[path] == "exclude"} == {
        one["path"] for one in audited["near_duplicates"]
    }


def test_a_second_audit_carries_the_first_review_along(root, audited, browser, tmp_path):
    relabelled, kept, left_out, undecided = (one["path"] for one in audited["suspect_labels"][:STRAYS])
    earlier = [(relabelled, "relabel", ODD), (kept, "keep", ""), (left_out, "exclude", "")]
    with open(tmp_path / "first.csv", "w", newline="") as file:
        csv.writer(file).writerows([("path", "action", "label"), *earlier])
    again = thawtune.audit(
        thawtune.Data(path=root, review=tmp_path / "first.csv"), tmp_path / "audit", **QUICK
    )
    place = [one["path"] for one in again["suspect_labels"]].index(undecided)
    open_review(browser, again)
    assert browser.texts("#strip .keep") == ["kept"]
    browser.press(*[Keys.ARROW_RIGHT] * place, "o", "=", Keys.ENTER)  # its own label
    assert rows_of(download(browser, tmp_path))[1:] == [*earlier, (undecided, "keep", "")]


def test_keep_all_holds_across_splits_and_in_a_second_audit(root, audited, page, tmp_path):
    page.press("t", "k")
    page.one("[data-go='0']").click()
    assert page.texts("#decision")[0].startswith("All stay, each in its split.")
    data = thawtune.Data(path=root, review=download(page, tmp_path))
    kept, undecided = (one["path"] for one in audited["near_duplicates"])
    values = thawtune.inspect(data)
    assert values["left_out"] == {"with a copy or relative in another split": [undecided]}
    assert "stay although they look like copies" in " ".join(values["notes"])

    again = thawtune.audit(data, tmp_path / "audit", **QUICK)
    excluded = pandas.read_csv(again["csv"]).set_index("path")["exclude"]
    assert (excluded[kept], excluded[undecided]) == ("no", "yes")
    open_review(page, again)
    page.press("t")
    assert page.texts("#strip button") == ["all stay", "2"]
    (tmp_path / "second").mkdir()
    assert download(page, tmp_path / "second").read_text() == Path(data.review).read_text()


def test_a_double_click_decides_one_image(page):
    ActionChains(page).double_click(page.one("[data-choice='0']")).perform()
    assert page.texts("[data-tab=labels]")[0].startswith("Suspect labels: 1 of")


@pytest.mark.parametrize("keys", [("2", "x"), ("x", "2")], ids=["then left out", "then chosen"])
def test_a_photo_is_not_lost_between_the_two_kinds_of_decision(browser, tmp_path, keys):
    data = write_folder(tmp_path / "data", 30, tint=55)
    shutil.copy(data / "red/000.png", data / "blue/stray.png")
    values = thawtune.audit(data, tmp_path / "audit", **QUICK)
    assert values["suspect_labels"][0]["path"] == values["near_duplicates"][0]["path"]
    open_review(browser, values)
    for key in keys:
        browser.one(f"[data-tab={'labels' if key == 'x' else 'copies'}]").click()
        browser.one("[data-go='0']").click()
        browser.press(key)
    download(browser, tmp_path / "audit")
    remaining = labels_by_command(browser).keys() & {str(data / "red/000.png"), str(data / "blue/stray.png")}
    assert remaining == {str(data / ("red/000.png" if keys[-1] == "x" else "blue/stray.png"))}
    browser.one("[data-tab=copies]").click()
    assert browser.texts("#strip button") == ["1" if keys[-1] == "x" else "one stays"]


def audit_with_planted_labels(task, tmp_path):
    folder = write_split(tmp_path / "data", task, 200, seed=5)
    labels = pandas.read_csv(folder / "metadata.csv")
    labels.iloc[labels.iloc[:, 1].nsmallest(3).index, 1] = labels.iloc[:, 1].max()
    labels.to_csv(folder / "metadata.csv", index=False)
    values = thawtune.audit(folder, tmp_path / "audit", **QUICK)
    before = {
        entry.name: label_values(entry.label) for entry in list_data(thawtune.Data(path=folder)).entries
    }
    return values, before


def test_tags_are_relabelled_as_suggested_or_ticked(browser, tmp_path):
    values, before = audit_with_planted_labels("multilabel", tmp_path)
    first, second = (one["path"] for one in values["suspect_labels"][:2])
    open_review(browser, values)
    assert browser.texts(".panel h3") == ["Typical with red", "Typical without red"]
    browser.press("r", "o", Keys.SPACE, Keys.TAB, Keys.TAB, Keys.SPACE, Keys.ENTER)
    download(browser, tmp_path / "audit")
    labels = labels_by_command(browser)
    assert label_values(labels[first]).keys() == before[first].keys() - {"red"}
    assert label_values(labels[second]).keys() == before[second].keys() ^ {"red", TAGS[2]}
    assert browser.problems() == []


@pytest.mark.matrix
@pytest.mark.parametrize(
    "typed",
    [["5012.5"], ["5012,5"], ["5,012", Keys.ENTER, *[Keys.BACKSPACE] * 4, "012.5"]],
    ids=["point", "comma", "unclear comma"],
)
def test_a_number_is_typed_in(browser, tmp_path, typed):
    values, before = audit_with_planted_labels("regression", tmp_path)
    first = values["suspect_labels"][0]["path"]
    open_review(browser, values)
    high, low = (float(title.split()[3]) for title in browser.texts(".panel h3"))
    assert high > 6500 and low < 5500
    browser.press("r", *typed, Keys.ENTER)
    download(browser, tmp_path / "audit")
    assert label_values(labels_by_command(browser)[first]) == before[first] | {"grams": 5012.5}
    assert browser.problems() == []


def test_a_page_without_findings_says_so(browser, tmp_path):
    images = write_folder(tmp_path / "images", 12, classes=["only"])
    open_review(browser, thawtune.audit(images, tmp_path / "audit", **QUICK))
    browser.press("k", "n", "z", "d", Keys.ARROW_RIGHT, "t", "1")
    assert "The audit found none." in browser.one("#finding").text and browser.problems() == []


def test_the_command_reads_the_data_as_the_audit_did(root, tmp_path):
    table = shutil.copy(__file__, tmp_path / "labels: 1.csv")
    data = thawtune.Data(
        path=table, label_field=["no", "1"], group_field="none", split_field="null", pages=[2]
    )
    arguments = build_parser().parse_args(shlex.split(review_command(data, "/a b/it's #1.csv"))[1:])
    assert data_source(arguments.data, arguments.set).data == data.model_copy(
        update={"review": "/a b/it's #1.csv"}
    )
    assert review_command(thawtune.Data(dataset=[(None, "a")]), "review.csv") == (
        "thawtune.fit(thawtune.Data(dataset=dataset, review='review.csv'), 'runs/reviewed')"
    )
