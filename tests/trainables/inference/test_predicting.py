import csv
import io
import itertools
import json
import os
import shutil

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from samples import settings

import thawtune
from thawtune.cli import main

FORMS = {
    "PIL": lambda pixels: Image.fromarray(pixels),
    "array": lambda pixels: pixels,
    "floats": lambda pixels: pixels / 255,
    "channels first": lambda pixels: pixels.transpose(2, 0, 1),
    "tensor": lambda pixels: torch.tensor(pixels).permute(2, 0, 1),
    "float tensor": lambda pixels: torch.tensor(pixels).permute(2, 0, 1).div(255).requires_grad_(),
}


def probabilities(predictions):
    return pytest.approx([prediction["probability"] for prediction in predictions], abs=1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_a_picture_in_any_form_gives_what_its_file_gives(model, images, form):
    paths = sorted(images.glob("val/*/000.png"))
    given, expected = [FORMS[form](np.array(Image.open(path))) for path in paths], model.predict(paths)
    assert probabilities(model.predict(given)) == [p["probability"] for p in expected]
    assert model.predict(given[0]) == [pytest.approx(expected[0] | {"path": None}, abs=1e-6)]
    if form != "PIL":
        batch = torch.stack(given) if "tensor" in form else np.stack(given)
        assert probabilities(model.predict(batch)) == [p["probability"] for p in expected]


def test_an_array_that_is_filled_again_and_again_is_read_each_time(model, images):
    paths, frame = sorted(images.glob("val/*/*")), np.empty((32, 40, 3), np.uint8)

    def camera():
        for path in paths:
            frame[:] = Image.open(path)
            yield frame

    assert [p["probability"] for p in model.predict(camera())] == probabilities(
        model.predict(np.array(paths))
    )


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (torch.randn(3, 16, 16), "Leave out Normalize"),
        (np.zeros(5), "of shape"),
        (7, "Give paths"),
        (b"x", "not a JPEG"),
        (pandas.DataFrame({"path": ["a.png"]}), "column"),
        (io.StringIO("x"), "binary mode"),
    ],
)
def test_what_is_no_picture_is_refused(model, given, words):
    with pytest.raises(thawtune.InputError, match=words):
        model.predict(given)


def test_an_endless_source_is_streamed(model, images):
    drawn = itertools.count()
    stream = model.stream(images / "val/red/000.png" for _ in drawn)
    assert len(list(itertools.islice(stream, 500))) == 500
    assert next(drawn) <= 500 + 2 * 64


def test_an_unreadable_file_keeps_its_row_with_the_error(model, exported, images, tmp_path, capsys):
    root = shutil.copytree(images / "val/red", tmp_path / "photos")
    whole = model.predict(root)
    (root / "000.png").write_text("no picture")
    (root / "002.png").write_text("no picture")
    os.mkfifo(root / "pipe.png")
    with pytest.warns(UserWarning, match=r"Cannot read .*(000|002|pipe)\.png"):
        rows = model.predict(root)
    assert [row["path"] for row in rows] == sorted(map(str, root.iterdir()))
    assert [rows[place] for place in (1, 3, 4, 5)] == [pytest.approx(whole[place]) for place in (1, 3, 4, 5)]
    assert rows[6] == {
        "path": f"{root}/pipe.png",
        "label": None,
        "probability": None,
        "error": "not a regular file",
        "unknown": None,
    }
    command = ["predict", "--trust-code", str(exported), str(root), "gone.jpg"]
    assert main(command) == 0
    out, err = capsys.readouterr()
    assert ["error: " in line for line in out.splitlines()] == [True, False, True, *[False] * 3, True, True]
    assert all(name in err for name in ("002.png", "pipe.png", "gone.jpg"))
    assert main([*command, "--top", "2", "--csv", str(root / "all.csv")]) == 0
    with open(root / "all.csv", newline="") as file:
        *_, good, _, gone = csv.DictReader(file)
    assert (gone["path"], gone["label"], gone["error"], good["error"]) == (
        "gone.jpg",
        "",
        "No such file or directory",
        "",
    )
    assert (
        main(
            [
                "predict",
                "--trust-code",
                str(exported),
                str(root / "002.png"),
                "--csv",
                str(tmp_path / "out.csv"),
            ]
        )
        == 2
    )
    assert os.listdir(tmp_path) == ["photos"]


def test_the_csv_has_the_top_classes_and_keeps_text_as_text(exported, images, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.png", 'a,"b"\n.png']
    for name in names:
        shutil.copy(images / "val/red/000.png", name)
    assert (
        main(["predict", "--trust-code", str(exported), *names, "--csv", "out.csv", "--top", "9", "--json"])
        == 0
    )
    with open("out.csv", newline="") as file:
        rows, (printed, _) = list(csv.DictReader(file)), json.loads(capsys.readouterr().out)
    assert [row["path"] for row in rows] == ["'=1+1.png", names[1]]
    assert [rows[0][f"label{rank}"] for rank in ("", "_2", "_3")] == [one["label"] for one in printed["top"]]
    shares = [float(rows[0][f"probability{rank}"]) for rank in ("", "_2", "_3")]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(1, abs=1e-5)
    assert (
        len(rows[0]) == 9
        and main(["predict", "--trust-code", str(exported), names[0], "--csv", "out.csv"]) == 0
    )


def test_the_csv_replaces_no_labels_image_or_record(results, exported, images, tmp_path, capsys):
    (tmp_path / "labels.csv").write_text("path,label\r\na.png,red\r\n")
    image = shutil.copy(images / "val/red/000.png", tmp_path)
    for target in (tmp_path / "labels.csv", image, results.folder.files / "results.csv", tmp_path):
        assert main(["predict", "--trust-code", str(exported), image, "--csv", str(target)]) == 2
        assert capsys.readouterr().err.startswith("Error: --csv: ")


def test_an_empty_folder_is_refused_before_any_prediction(model, images, tmp_path):
    with pytest.raises(thawtune.InputError, match="holds no images"):
        next(model.stream([images] * 9 + [tmp_path]))


def test_bytes_file_objects_and_columns_give_what_the_files_give(model, images):
    from starlette.datastructures import UploadFile

    paths = sorted(images.glob("val/*/00[01].png"))
    contents = [path.read_bytes() for path in paths]
    used_up = [io.BytesIO(content) for content in contents]
    for file in used_up:
        file.read()
    expected = [pytest.approx(row | {"path": None}) for row in model.predict(paths)]
    for given in (
        contents,
        map(bytearray, contents),
        used_up,
        [UploadFile(io.BytesIO(content)) for content in contents],
        pandas.Series(contents, index=range(10, 16)),
        pandas.Series([{"bytes": content, "path": "x.png"} for content in contents]),
    ):
        assert model.predict(given) == expected
    with open(paths[0], "rb") as file:
        assert model.predict(file) == model.predict(contents[0]) == [expected[0]]


@pytest.mark.parametrize("dtype", [object, "string"])
def test_an_empty_cell_keeps_its_row(model, images, dtype):
    path = str(images / "val/red/000.png")
    with pytest.warns(UserWarning, match="missing"):
        rows = model.predict(pandas.Series([None, path], dtype=dtype))
    assert [row.get("error") for row in rows] == ["it is missing", None]


def test_predict_proba_has_a_row_for_each_input_and_a_column_for_each_class(model, images):
    paths = sorted(images.glob("val/*/*"))
    with pytest.warns(UserWarning, match="gone.png"):
        shares = model.predict_proba(["gone.png", *paths])
    assert shares.shape == (19, 3) and np.isnan(shares[0]).all()
    for row, own in zip(model.predict(paths, top=3), shares[1:], strict=True):
        by_label = {one["label"]: one["probability"] for one in row["top"]}
        assert own == pytest.approx([by_label[name] for name in model.classes], abs=1e-6)
    assert model.predict_proba([]).shape == (0, 3)


def test_embed_gives_what_the_classifier_reads(model, images):
    paths = sorted(images.glob("val/*/*"))
    features = model.embed(paths)
    assert features.shape == (18, 16)
    logits = model.network.fc(torch.from_numpy(features)) / model.card.temperature
    assert logits.softmax(1).detach().numpy() == pytest.approx(model.predict_proba(paths), abs=1e-5)


def test_embed_gives_what_a_kernel_head_reads(images, tmp_path, inline):
    model = thawtune.run(settings(images, {"probe": "inner"}), tmp_path, quiet=True).best_model()
    paths = sorted(images.glob("val/*/*"))
    head = model.head.kernel_head
    logits = torch.nn.functional.linear(torch.from_numpy(model.embed(paths)), head.weight, head.bias)
    assert logits.softmax(1).numpy() == pytest.approx(model.predict_proba(paths), abs=1e-5)
