import base64

import matplotlib
import pytest
from records import GOAL, trial_with

from thawtune.search.views import charts


@pytest.mark.parametrize("status", ["completed", "pruned"])
def test_learning_curves_have_numbers_on_their_axis_with_or_without_pruning(status):
    with matplotlib.rc_context(charts.STYLE):
        image = charts.learning_curves([trial_with(0, [0.2, 0.8]), trial_with(1, [0.3], status)], GOAL)
    assert ">0.5</text>" in base64.b64decode(image.partition(",")[2]).decode()
