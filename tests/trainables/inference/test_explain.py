"""Heat maps, on pictures whose evidence is a coloured square at a known place."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image
from samples import settings

import thawtune
from thawtune.cli import main

pytestmark = pytest.mark.usefixtures("inline")
COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
SIDE = 12


def picture(squares, rng, size=(48, 48)):
    """`squares` has the left and the top of each colour's square."""
    image = Image.fromarray(rng.integers(100, 156, (size[1], size[0]), np.uint8)).convert("RGB")
    for colour, (left, top) in squares.items():
        image.paste(COLOURS.get(colour, colour), (left, top, left + SIDE, top + SIDE))
    return image


def write_data(root, task, size):
    rng = np.random.default_rng(0)
    root.mkdir()
    rows = [["file_name", *{"multiclass": ["label"], "multilabel": COLOURS, "regression": ["redness"]}[task]]]
    for number in range(240):
        if task == "regression":
            cells = [round(rng.random(), 3)]
            shown = [(128 + int(127 * cells[0]), 128 - int(127 * cells[0]), 128 - int(127 * cells[0]))]
        elif task == "multilabel":
            cells = rng.integers(2, size=3).tolist()
            shown = [colour for colour, has in zip(COLOURS, cells, strict=True) if has]
        else:
            shown = cells = [list(COLOURS)[number % 3]]
        squares = {colour: rng.integers(np.array(size) - SIDE).tolist() for colour in shown}
        picture(squares, rng, size).save(root / f"{number}.png")
        rows.append([f"{number}.png", *cells])
    with open(root / "metadata.csv", "w", newline="") as file:
        csv.writer(file).writerows(rows)
    return root


def trained(tmp_path, task, name="test_resnet", space=None, fit="stretch", size=(48, 48)):
    data = {"image_size": 48, "fit": fit, "group_field": "none"}
    named = {"model": name, "weights": "none", "data": data, "epochs": 4}
    values = settings(write_data(tmp_path / "data", task, size), space or {"probe": "kernel"}, **named)
    return thawtune.run(values, tmp_path / "run", quiet=True)


def points_at(image, corner):
    row, column = np.unravel_index(image.info["heat"].argmax(), image.info["heat"].shape)
    return all(
        start - 2 <= place <= start + SIDE + 2 for start, place in zip(corner, (column, row), strict=True)
    )


CORNERS = [(2, 3), (33, 5), (18, 20), (4, 32), (30, 34)]
TUNED = {"unfreeze_layers_initial": -1, "lr": 0.003, "batch_size": 16}


@pytest.mark.matrix
@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
@pytest.mark.parametrize(
    ("task", "space"), [("multiclass", None), ("multilabel", TUNED), ("regression", None)]
)
def test_the_hottest_place_is_the_evidence(tmp_path, name, task, space):
    model = trained(tmp_path, task, name, space).best_model()
    rng = np.random.default_rng(1)
    images = model.explain([picture({"red": corner}, rng) for corner in CORNERS])
    assert sum(map(points_at, images, CORNERS)) >= 4  # by chance, one in nine would
    assert {image.info["label"] for image in images} == {"redness" if task == "regression" else "red"}


def test_each_tag_has_its_own_evidence(tmp_path):
    model = trained(tmp_path, "multilabel", space={"probe": "inner"}).best_model()  # whose evidence adds up
    squares = {"red": (3, 4), "blue": (32, 30)}
    both = picture(squares, np.random.default_rng(1))
    assert all(points_at(model.explain(both, tag.upper())[0], corner) for tag, corner in squares.items())
    with pytest.raises(thawtune.InputError, match="no tag called 'rde'"):
        model.explain(both, "rde")


@pytest.mark.matrix
@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_the_heat_lies_on_the_whole_picture_however_it_was_resized(tmp_path, fit):
    model = trained(tmp_path, "multiclass", fit=fit, size=(72, 48)).best_model()
    (image,) = model.explain(picture({"green": (44, 8)}, np.random.default_rng(1), (72, 48)))
    assert image.size == (72, 48) and points_at(image, (44, 8))
    assert fit != "crop" or not image.info["heat"][:, :10].any()


def test_the_command_writes_a_png_for_each_image_and_loses_none_to_its_name(tmp_path, capsys):
    thawtune.export(trained(tmp_path, "multiclass"), model := str(tmp_path / "model"))
    for folder, name in (("a", "x.png"), ("b", "x.png"), ("b", "X.jpg"), ("b", "x-2.png")):
        (tmp_path / "new" / folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "data/0.png", tmp_path / "new" / folder / name)
    (tmp_path / "new/broken.png").write_text("no picture")
    command = ["explain", model, str(tmp_path / "new"), "--to", str(tmp_path / "maps")]
    assert main(command) == 0
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 4 and "broken.png" in err
    assert [Image.open(path).format for path in (tmp_path / "maps").iterdir()] == ["PNG"] * 4
    assert main(command) == 2  # the folder is no longer new


@pytest.mark.slow
@pytest.mark.parametrize("task", ["multiclass", "multilabel", "regression"])
def test_a_report_shows_heat_maps_below_the_mistakes(tmp_path, browser, task):
    results = trained(tmp_path, task, space={"lr": 1e-6})
    count = "return [...document.querySelectorAll('img.heat')].filter(image => image.naturalWidth).length"
    browser.visit(f"file://{thawtune.report(results, tmp_path / 'plain.html')}")
    browser.shows(".thumbs figcaption", ".png")
    assert browser.execute_script(count) == 0
    browser.visit(f"file://{thawtune.report(results, tmp_path / 'maps.html', explain=True)}")
    browser.shows("p", "A heat map below an image")
    assert browser.execute_script(count) >= 8
