import csv
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from thawtune.spaces.config import TunedConfig
from thawtune.spaces.unfreeze_schedule import trainable_count


def test_counts_are_rides_except_that_the_last_partial_step_is_taken():
    same = 0
    with (Path(__file__).parent / "ride_schedules.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        total, theirs = int(row.pop("total_layers")), list(map(int, row.popitem()[1].split()))
        config = TunedConfig(**row)
        ours = [trainable_count(config, total, epoch) for epoch in range(12)]
        most = total if config.unfreeze_layers_max == -1 else config.unfreeze_layers_max
        same += ours == theirs
        assert all(a == b or (a == most and b == theirs[-1]) for a, b in zip(ours, theirs, strict=True)), row
    assert (same, len(rows)) == (218, 420)


@given(
    st.builds(
        TunedConfig,
        unfreeze_from_epoch=st.integers(0, 9),
        unfreeze_epoch_step=st.integers(1, 4),
        unfreeze_layers_initial=st.integers(-1, 12),
        unfreeze_layer_step=st.integers(-1, 12),
        unfreeze_layers_max=st.integers(-1, 12),
    ),
    st.integers(1, 50),
)
def test_counts_never_fall_nor_pass_the_maximum_nor_climb_early(config, total):
    counts = [trainable_count(config, total, epoch) for epoch in range(30)]
    assert counts == sorted(counts)
    assert counts[-1] <= (
        total if config.unfreeze_layers_max == -1 else min(total, config.unfreeze_layers_max)
    )
    assert len(set(counts[: config.unfreeze_from_epoch + config.unfreeze_epoch_step])) == 1
