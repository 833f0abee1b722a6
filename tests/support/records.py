"""Made-up trial records."""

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
    plain = {"config": {}, "tuned": (), "drawn": {}}
    return Trial(trial=number, goal=GOAL, status=status, history=history, **plain | fields)
