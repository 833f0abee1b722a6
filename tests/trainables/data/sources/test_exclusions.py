import os

import pytest

from thawtune import Data, InputError, api
from thawtune.trainables.data.sources.lister import list_data

A, B = "train/red/000.png", "val/blue/001.png"


def left_out(images, exclude):
    listing = list_data(Data(path=images, exclude=exclude))
    gone = set(map(str, images.glob("*/*/*"))) - {entry.name for entry in listing.entries}
    return {os.path.relpath(path, images) for path in gone}, listing.warnings


@pytest.mark.parametrize(
    "text",
    [
        "{A}\n{B}",
        "\ufeff{root}/{A}\r\n\r\n  ./{B}  \r\n{A}\n",
        '"{name}/{A}"\nval\\blue\\001.png\n',
        "Path\n{A}\n{B}\n",
        "note;File Name\nblurred, dark;{A}\n;{B}\n;;\n",
        "My list\n\npath\tExclude\n{A}\tYES\n{B}\ttrue\ntrain/red/001.png\tNo\ntrain/red/002.png\n",
        "/moved/away/{A}\n/moved/away/{B}\n",
    ],
)
def test_a_list_is_read_as_it_is_saved(images, tmp_path, text):
    (tmp_path / "list.csv").write_text(text.format(A=A, B=B, root=images, name=images.name), newline="")
    gone, warnings = left_out(images, tmp_path / "list.csv")
    assert gone == {A, B}
    assert warnings == [
        "Leaving out 2 images (data.exclude). Of those, 1 would have been scored, so scores may be higher."
    ]


def test_a_sweep_file_finds_its_list_beside_it_or_holds_it(images, tmp_path):
    (tmp_path / "list.txt").write_text(A)
    for value in ("list.txt", f"[{A}]"):
        (tmp_path / "sweep.yaml").write_text(f"data: {{path: {images}, exclude: {value}}}")
        assert left_out(images, api.resolve(tmp_path / "sweep.yaml")[0].data.exclude)[0] == {A}


def test_a_name_that_matches_nothing_is_named(images):
    gone, warnings = left_out(images, [A, "000.png"])
    assert gone == {A} and warnings[0].endswith("not among the images: 000.png.")


@pytest.mark.parametrize("text", ["", "path,exclude\n", f"path,exclude\n{A},\n"])
def test_a_list_that_leaves_out_nothing_gets_a_note(images, tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    gone, warnings = left_out(images, tmp_path / "list.csv")
    assert not gone and warnings[0].endswith("list.csv asks to leave out no image.")


def test_an_image_of_another_folder_is_not_taken_for_its_namesake(images):
    for name in (B, "val/blue/009.png"):  # the second is not there, as if it had been deleted
        with pytest.raises(InputError, match="is among the images"):
            list_data(Data(path=images / "train", exclude=[images / name]))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"nope.png", "none of nope.png is among the images"),
        (b"path,exclude\ntrain/red/000.png,maybe", "line 2: under exclude, write yes or no"),
        (b"path,exclude\na,b.png,yes", "line 2: more cells"),
        ("é.png".encode("cp1252"), "Save it as CSV UTF-8"),
        (b"path,action,label\ntrain/red/000.png,Keep,", "Give it as data.review"),
        (None, "No such file"),
    ],
)
def test_a_list_that_cannot_be_followed_is_refused(images, tmp_path, content, words):
    if content is not None:
        (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(InputError, match=words):
        left_out(images, tmp_path / "list.csv")
