"""TensorBoard's view of a trial: one small event file per epoch, as a bucket cannot be appended to."""

import io
import re
import time

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from thawtune.search.store.records import Trial
from thawtune.search.store.results_table import value_text
from thawtune.trainables.io.storage import Folder


def run_name(trial: Trial) -> str:
    tuned = ",".join(f"{k.removeprefix('unfreeze_')}={value_text(v)}" for k, v in trial.tuned_config.items())
    return re.sub(r"[^A-Za-z0-9=,.+-]+", "_", f"{trial.trial:03}_{trial.recipe or tuned}")[:150].rstrip("_.")


def write_events(folder: Folder, trial: Trial, first: int) -> None:
    """Write the epochs from `first` on."""
    content = io.BytesIO()
    writer = RecordWriter(content)
    writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
    if first == 0:
        settings = {key: "none" if value is None else value for key, value in trial.config.items()}
        summary = hparams_pb(settings | {"recipe": trial.recipe or "none"}, trial_id=run_name(trial))
        writer.write(Event(wall_time=time.time(), summary=summary).SerializeToString())
    for step, epoch in enumerate(trial.history[first:], first):
        # The HParams tab shows each tag's last value, which for this tag is the trial's score.
        best = {f"best_{trial.goal.metric}": max(trial.values[: step + 1], key=trial.goal.merit)}
        scalars = best | epoch.scalars
        values = [Summary.Value(tag=k, simple_value=v) for k, v in scalars.items() if v is not None]
        event = Event(wall_time=epoch.finished_at, step=step, summary=Summary(value=values))
        writer.write(event.SerializeToString())
    folder.write(f"{run_name(trial)}/events.out.tfevents.{first:04}", content.getvalue())
