import pytest

from thawtune import Range, Space, Sweep
from thawtune.search.setup.preparation import prepare
from thawtune.search.setup.space_warnings import lopsided_ranges


def test_a_rate_over_powers_of_ten_without_log_gets_a_note(images):
    space = Space(lr=Range(1e-5, 0.1))
    sweep = Sweep(data={"path": images, "image_size": 32}, model="test_resnet", weights="none", space=space)
    (note,) = [warning for warning in prepare(sweep, None).warnings if "log: true" in warning]
    assert note.startswith("Nine in ten draws of lr will be above 0.01, although its range begins at 1e-05.")


@pytest.mark.parametrize(
    "keys",
    [
        {"lr": Range(1e-5, 0.1, log=True)},
        {"lr": Range(0.001, 0.01)},
        {"lr": "auto"},
        {"label_smoothing": Range(0.0, 0.3)},
        {"batch_size": Range(2, 256)},
    ],
    ids=str,
)
def test_other_ranges_get_none(keys):
    assert lopsided_ranges(Sweep(data="photos", space=Space(**keys))) == []
