"""Nothing that thawtune has written is taken for images or labels, unless the user names it."""

import json
import shutil

import pandas
import pytest
from samples import CLASSES, settings, write_folder
from tinted import write_task

import thawtune
from thawtune.cli import main

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture(scope="module", params=["multiclass", "multilabel", "regression"])
def trained(request, images, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    data = images if request.param == "multiclass" else write_task(root / "data", request.param, (40, 20))
    thawtune.export(thawtune.run(settings(data, {"probe": True}), root / "run", quiet=True), root / "model")
    return data, root / "model"


def predict(model, folder, *options):
    assert main(["predict", str(model), str(folder), "--trust-code", *map(str, options)]) == 0


def unlabelled_copy(data, folder):
    folder.mkdir(parents=True)
    for number, path in enumerate(sorted(data.glob("val/**/*.png"))):
        shutil.copy(path, folder / f"{number}.png")
    return folder


@pytest.mark.parametrize("name", ["predictions.csv", "labels.csv", "excel.csv", "test.json", "labels.txt"])
def test_predictions_are_not_the_truth(trained, tmp_path, capsys, name):
    data, model = trained
    new = unlabelled_copy(data, tmp_path / "new")
    if name.endswith(".csv"):
        predict(model, new, "--csv", new / name)
    else:
        predict(model, new, *["--json"] * name.endswith(".json"))
        (new / name).write_text(capsys.readouterr().out)
    if name == "excel.csv":
        pandas.read_csv(new / name).to_csv(new / name, sep=";", index=False, encoding="utf-8-sig")
    with pytest.raises(thawtune.InputError, match=r"has no class folders.*thawtune has written it"):
        thawtune.load_model(model, trust_code=True).evaluate(new)


@pytest.fixture(scope="module")
def model(images, tmp_path_factory):
    root = tmp_path_factory.mktemp("model")
    thawtune.export(thawtune.run(settings(images, epochs=1), root / "run", quiet=True), root / "model")
    return root / "model"


def test_true_labels_beside_them_count_and_so_do_predictions_that_are_named(images, model, tmp_path):
    new = unlabelled_copy(images, tmp_path / "new")
    predict(model, new, "--csv", new / "predictions.csv")
    truth = pandas.DataFrame({"path": [f"{n}.png" for n in range(18)], "label": sorted(CLASSES * 6)})
    truth.to_excel(new / "labels.xlsx", index=False)
    loaded = thawtune.load_model(model, trust_code=True)
    assert loaded.evaluate(new)["accuracy"] == loaded.evaluate(images)["accuracy"] < 1
    assert loaded.evaluate(new / "predictions.csv")["accuracy"] == 1


def test_a_test_folder_with_predictions_has_no_labels(images, model, tmp_path):
    data = shutil.copytree(images, tmp_path / "data")
    predict(model, unlabelled_copy(images, data / "test"), "--csv", data / "test/predictions.csv")
    assert "test" not in thawtune.inspect(data)["images"]


@pytest.mark.matrix
@pytest.mark.parametrize("place", ["out", "runs/a", "red/out"])
def test_outputs_within_the_data_change_nothing_and_their_run_resumes(tmp_path, place):
    data = write_folder(tmp_path, 10)
    before = thawtune.inspect(data)
    out = data / place
    thawtune.run(settings(data, {"lr": [0.01, 0.02]}, epochs=1, search={"trials": 1}), out, quiet=True)
    thawtune.export(out, data / "model")
    assert main(["pack", str(data), "--to", str(data / "pack")]) == 0
    assert (
        main(["explain", str(data / "model"), str(data / "blue"), "--trust-code", "--to", str(data / "maps")])
        == 0
    )
    assert thawtune.inspect(data) == before
    assert len(thawtune.resume(out, trials=2, quiet=True)) == 2


def test_a_class_with_files_of_the_same_names_is_still_a_class(tmp_path):
    data = write_folder(tmp_path, 5, classes=["leases", "deeds"])
    for name in ("sweep.json", "model.json"):
        (data / "deeds" / name).write_text(json.dumps({"format": "A4"}))
    assert thawtune.inspect(data)["classes"] == ["deeds", "leases"]
