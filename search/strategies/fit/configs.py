"""The configs of a fit's probes, and of the schedule that tuned an earlier model."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from thawtune.search.strategies.tuning.pins import fewest_epochs, with_pins
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import Config, Value
from thawtune.spaces.presets import warmup
from thawtune.spaces.sweep import EPOCH_KEYS
from thawtune.trainables.messages.job import Job
from thawtune.trainables.models.earlier_model import EarlierModel

EARLIER_SCHEDULE = "earlier schedule"


class FitConfigs:
    def __init__(self, job: Job, shared: Mapping[str, Value]) -> None:
        """`shared` has the keys that all of a fit's trials have alike."""
        self._job = job
        self._pins = job.sweep.full_space
        self._shared = {key: value for key, value in shared.items() if key != "label_smoothing"}

    def _pinned(self, model: SizedModel, values: dict[str, Any]) -> dict[str, Any]:
        sized = {"model": model.model, "image_size": model.image_size}
        return with_pins(self._pins, self._shared | values | sized)

    def probe(self, model: SizedModel, resize_mode: str | None = None) -> Config:
        search = self._job.sweep.search
        # A quadratic head would add to the latency that was timed.
        kind = "inner" if search.max_latency else "kernel"
        pinned = self._pins.extremes("probe")[0]
        values: dict[str, Any] = {"probe": pinned if isinstance(pinned, str) else kind}
        if search.max_params:
            values["max_head_params"] = self._job.models[model].room_for_head(search.max_params)
        if resize_mode is not None:
            values["fit"] = resize_mode
        return Config.from_flat(self._pinned(model, values))

    def earlier_schedules(self, earlier: EarlierModel) -> Iterator[Config]:
        """Yield the schedule that tuned an earlier model, and then shorter forms of it."""
        if earlier.schedule is None:
            return
        schedule: dict[str, Any] = dict(earlier.schedule)
        whole = schedule["train_epochs"] or 1
        epochs = min(whole, self._job.sweep.epochs)
        for length in dict.fromkeys(max(1, epochs // divisor) for divisor in (1, 2, 4)):
            # Its classifier is solved first, since it has no rows yet for new classes.
            values = self._pinned(
                earlier.sized_model, schedule | {"train_epochs": length, "start_solved": True}
            )
            length = values["train_epochs"]
            if not self._pins.has("warmup_epochs"):
                values["warmup_epochs"] = warmup(length)
            if values.get("cooldown_epochs") and not self._pins.has("cooldown_epochs"):
                values["cooldown_epochs"] = math.ceil(values["cooldown_epochs"] * length / whole)
            latest = max(values.get(key) or 0 for key in EPOCH_KEYS)
            if latest < length and fewest_epochs(self._pins) <= length:
                yield Config.from_flat(values)
