"""Made-up trial records."""

import random

from thawtune.search.store.records import Epoch, Goal, Trial

GOAL = Goal(metric="val_accuracy", maximise=True)


def trial_with(number, values, status="completed", **fields):
    history = [
        Epoch(
            key=f"{number}-{index}",
            checkpoint=f"{number}-{index}",
            metrics={"val_accuracy": value, "val_loss": 1.0},
            train_loss=1.0,
            lr=0.1,
            trainable_layers=1 + index,
            batch_size=8,
            head=False,
            images_per_second=1.0,
            seconds=1.0,
            reused=False,
            finished_at=number + index / 100,
            precision="fp32",
            reshaped=False,
        )
        for index, value in enumerate(values)
    ]
    plain = {"config": {}, "tuned": (), "drawn": {}, "role": "recipe" if fields.get("recipe") else "searched"}
    return Trial(trial=number, goal=GOAL, status=status, history=history, **plain | fields)


def many_like(trial, count):
    """Copies with other rates and scores, of which two in three were pruned after one epoch."""
    rng = random.Random(0)
    for number in range(count):
        lr, level, is_pruned = {"lr": 10 ** rng.uniform(-3, -1)}, rng.uniform(0.3, 0.7), number % 3 > 0
        history = [
            epoch.model_copy(update={"metrics": dict.fromkeys(epoch.metrics, level + rng.uniform(0, 0.2))})
            for epoch in trial.history[: 1 if is_pruned else None]
        ]
        status = "pruned" if is_pruned else "completed"
        changes = {"config": trial.config | lr, "drawn": trial.drawn | lr, "history": tuple(history)}
        yield trial.changed(trial=number, status=status, **changes)
