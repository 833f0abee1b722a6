"""A large model teaches a small one's head, on random crops and on unlabelled images."""

import shutil

import pytest
from samples import settings, write_folder
from tinted import write_task

import thawtune
from thawtune.search.reports.text.closing_text import closing_text
from thawtune.search.strategies.fit import teacher_choice
from thawtune.spaces import fit_space
from thawtune.trainables.inner_layers.stored_head import split_off_kernel_head

pytestmark = pytest.mark.usefixtures("inline")
SMALL = {"model": "test_resnet", "weights": "none"}
TEACHER = {"model": "test_vit", "image_size": 32}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_folder(root / "labelled/train", 6, seed=0, tint=22)
    write_folder(root / "labelled/val", 60, seed=1, tint=22)
    write_folder(root / "unlabelled", 100, seed=2, tint=22)
    return root


def sweep(data, space, unlabelled=None, **changes):
    given = {"image_size": 32, "unlabelled": str(unlabelled or data / "unlabelled")}
    return settings(
        data / "labelled", {"probe": "kernel"} | space, data=given, teacher=TEACHER, **SMALL | changes
    )


def head_of(results, trial):
    return split_off_kernel_head(results.weights(trial, trial.best))[1]


def test_a_student_learns_from_its_teacher_and_is_judged_on_the_validation_images_alone(data, tmp_path):
    results = thawtune.run(sweep(data, {"distil": [None, 336]}), tmp_path / "run", quiet=True)
    alone, taught = sorted(results, key=lambda trial: "distil" in trial.config)
    metrics = taught.best.metrics
    assert "held_out_loss" in alone.best.metrics and "held_out_loss" not in metrics
    values = sweep(data, {}, **TEACHER | {"image_size": None})
    del values["image_size"], values["data"]["unlabelled"]
    teacher = thawtune.run(values, tmp_path / "teacher", quiet=True)
    assert metrics["teacher_accuracy"] == teacher.best_trial.best_value

    assert metrics["val_loss"] < alone.best.metrics["val_loss"]

    thawtune.export(results, tmp_path / "model", trial=taught.trial)
    assert "distilled from `test_vit`" in (tmp_path / "model/README.md").read_text()
    again = thawtune.run(tmp_path / "model/sweep.yaml", tmp_path / "again", quiet=True)
    assert again.best_trial.best.metrics == pytest.approx(metrics, abs=1e-4)


@pytest.fixture
def solved_heads(monkeypatch):
    from thawtune.trainables.methods.probe import kernel_learner

    heads = []
    solve = kernel_learner.solve_kernel_head
    monkeypatch.setattr(
        kernel_learner, "solve_kernel_head", lambda *given: heads.append(solve(*given)) or heads[-1]
    )
    return heads


def test_copies_of_labelled_images_and_broken_files_teach_nothing(data, tmp_path, solved_heads):
    from PIL import Image

    folder = shutil.copytree(data / "labelled/val", tmp_path / "unlabelled")
    for path in sorted(folder.glob("*/00*")):
        Image.open(path).save(path.with_suffix(".bmp"))
    (folder / "broken.png").write_text("no picture")
    shutil.copytree(data / "unlabelled/red", folder / "new")
    thawtune.run(sweep(data, {"distil": 400}, folder), tmp_path / "all", quiet=True)
    crops = (400 - 130) // 18 * 18
    assert 90 < len(solved_heads[-1].fit.solution.coefficients) - 18 - crops <= 100


@pytest.mark.matrix
@pytest.mark.parametrize("limit", [1, 2_000, 20_000])
def test_a_head_keeps_within_its_parameters(data, tmp_path, limit):
    results = thawtune.run(sweep(data, {"distil": 336, "max_head_params": limit}), tmp_path, quiet=True)
    tensors = head_of(results, results[0]).tensors
    own_classifier = results.record.models[0].layers.layers[-1].size
    assert sum(tensors[name].numel() for name in ("basis", "products", "weight") if name in tensors) <= max(
        limit, own_classifier
    )


@pytest.mark.matrix
@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_tags_and_numbers_are_taught_too(tmp_path, task):
    values = settings(
        write_task(tmp_path / "data", task), {"probe": "inner", "distil": 180}, teacher=TEACHER, **SMALL
    )
    values["data"]["image_size"] = 32
    assert thawtune.run(values, tmp_path / "run", quiet=True).best_trial.best_value > 0.7


@pytest.mark.thorough
def test_a_fit_distils_a_model_that_was_too_large_if_asked_or_given_unlabelled_images(
    data, tmp_path, monkeypatch
):
    from thawtune.trainables.models import builder

    monkeypatch.setitem(fit_space.CANDIDATES, "test_resnet", fit_space.Candidate((32,), 1, 1))
    monkeypatch.setitem(fit_space.CANDIDATES, "test_vit", fit_space.Candidate((32, 48), 1e6, 9e6))
    monkeypatch.setattr(teacher_choice, "TEACHERS", ("test_vit",))
    build = builder.build
    monkeypatch.setattr(
        builder, "build", lambda *given, **named: build(*given[:4], **named)
    )  # with no download
    own = {
        "model": ["test_resnet", "test_vit"],
        "space": {"probe": True},
        "resources": {"cpus": 1, "gpus": 0},
    }
    given = thawtune.Data(path=str(data / "labelled"), unlabelled=str(data / "unlabelled"))
    results = thawtune.fit(given, tmp_path / "run", "1h", max_params="1M", quiet=True, **own)
    assert [trial.config.get("distil") for trial in results] == [None, 300 + 3 * 18]
    assert "Distilled from test_vit at 48 px" in closing_text(results) and results.refit is not None
    assert len(results.study().trials) == 2 and thawtune.report(results)
    resumed = thawtune.resume(tmp_path / "run", time_budget="1h", quiet=True)
    assert len(resumed) == 2 and resumed.record.teacher == results.record.teacher
    for distil, counts in [(None, [None]), (False, [None]), (True, [None, 3 * 18])]:
        out = tmp_path / str(distil)
        results = thawtune.fit(
            data / "labelled", out, "1h", max_params="1M", distil=distil, refit=False, quiet=True, **own
        )
        assert [trial.config.get("distil") for trial in results] == counts
        assert (results.record.teacher is not None) == bool(distil)
    unlimited = thawtune.fit(
        data / "labelled",
        tmp_path / "unlimited",
        "1h",
        distil=True,
        refit=False,
        quiet=True,
        **own | {"model": "test_resnet"},
    )
    assert any(
        warning.startswith("The model is not distilled. Without") for warning in unlimited.record.warnings
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"teacher": None}, "space.distil: name the model"),
        ({"teacher": "no_such_model"}, "teacher: unknown model"),
        ({"teacher": "tiny:network"}, "cannot be a factory"),
        ({"space": {"probe": True}}, "only distillation uses"),
    ],
)
def test_settings_that_cannot_work_are_refused(data, tmp_path, changes, words):
    with pytest.raises(thawtune.InputError, match=words):
        thawtune.run(sweep(data, {"distil": 10}) | changes, tmp_path / "run")
    with pytest.raises(thawtune.InputError, match="is not a folder"):
        thawtune.run(sweep(data, {"distil": 10}, tmp_path / "nowhere"), tmp_path / "run")
