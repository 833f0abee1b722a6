"""A scheduler that only listens, and sweeps to try Tune's parts in."""

from ray.tune import schedulers
from samples import settings

import thawtune

LR = {"lr": {"min": 1e-4, "max": 1e-1, "log": True}}


def run(values, out, **options):
    return thawtune.run(values, out, quiet=True, **options)


def searching(images, space=LR, **search):
    return settings(images, space, epochs=2, search={"algorithm": "optuna", "baselines": False} | search)


class Listener(schedulers.FIFOScheduler):
    def __init__(self):
        super().__init__()
        self.heard = []

    def on_trial_result(self, tune_controller, trial, result):
        self.heard.append((int(trial.trial_id[-5:]), result["training_iteration"], result[self.metric]))
        return self.CONTINUE


def epochs_of(trials):
    return [(t.trial, count, value) for t in trials for count, value in enumerate(t.values, 1)]
