"""An epoch's key has to hash all that decides the epoch, or trials would share wrong ones."""

import pytest
from records import trial_with
from samples import write_folder
from trials import Rig, differing, snapshot

from thawtune.search.store.epoch_store import EpochStore
from thawtune.spaces.config import DEFAULTS, KERNEL_HEAD_KEYS, Config
from thawtune.trainables.messages.job import Assignment
from thawtune.trainables.runtime.worker import Worker

# A new config key needs an entry here. These models cannot be truncated, so `kept_depth` is tested elsewhere.
OTHER_VALUES = {
    "model": "tiny:wide",
    "image_size": 24,
    "fit": "pad",
    "train_limit": 10,
    "probe": True,
    "augment": "strong",
    "train_epochs": 2,
    "start_solved": True,
    "unfreeze_from_epoch": 2,
    "unfreeze_layers_initial": 2,
    "unfreeze_layers_max": 1,
    "unfreeze_epoch_step": 2,
    "unfreeze_layer_step": 2,
    "unfreeze_layers_must_include": "blocks",
    "always_trainable": "stem",
    "frozen_bn": "update",
    "head_epoch": 2,
    "head_mode": "detached",
    "head_init": "random",
    "batch_size": 5,
    "batch_multiplier_epoch": 2,
    "batch_multiplier": 3,
    "optimizer": "sgd",
    "lr": 0.02,
    "momentum": 0.5,
    "weight_decay": 0.5,
    "layer_lr_decay": 0.3,
    "unfreeze_unit": "layer",
    "label_smoothing": 0.2,
    "class_weights": "balanced",
    "sampling": "balanced",
    "trial_seed": 1,
    "lr_schedule": "constant",
    "warmup_epochs": 1.0,
    "augment_strength": 2.0,
    "flips": "all",
    "colour_jitter": 1.0,
    "cooldown_epochs": 2,
    "average_weights": True,
}
BASES = {
    "plain": {},
    "head and growth": {"head_epoch": 1, "batch_multiplier": 2, "optimizer": "sgd"},
    "nothing trains at first": {"unfreeze_layers_initial": 0, "unfreeze_from_epoch": 1},
    "the head alone": {"unfreeze_layers_max": 0, "head_epoch": 1, "layer_lr_decay": 0.5},
    "everything": {"unfreeze_from_epoch": -1},
    "many steps": {"batch_size": 2},
    "a trunk": {"augment": "warp", "lr_schedule": "constant", "cooldown_epochs": 1, "average_weights": True},
}


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    """Gives each epoch's key, report and weights, going on from the epochs that are passed."""
    folder = tmp_path_factory.mktemp("keys")
    skewed = write_folder(folder / "images", (12, 6, 4))
    space, models = {"image_size": [None, 24]}, ["tiny:network", "tiny:wide"]
    job = Rig(skewed, folder, space, model=models, search={"algorithm": "random"}).job
    worker, store = Worker(job), EpochStore(job, [])

    def train(keys, start=()):
        config, epochs = (
            Config.from_flat({"model": "tiny:network", "batch_size": 8, "lr": 0.01} | keys),
            list(start),
        )
        worker.begin(
            Assignment(config=config.flat(), checkpoints=tuple(report.checkpoint for _, report, _ in start))
        )
        while len(epochs) < config.length(job.sweep.epochs):
            trial = trial_with(0, [0] * len(epochs), drawn=config.flat())
            history = [
                e.model_copy(update={"key": k}) for e, (k, *_) in zip(trial.history, epochs, strict=True)
            ]
            report = worker.step()
            key = store.add(trial.changed(history=history), job.plan(config), report).key
            epochs.append((key, report, snapshot(worker.learner.network)))
        return epochs

    yield train
    worker.end()


@pytest.fixture(scope="module")
def bases(train):
    return {name: train(keys) for name, keys in BASES.items()}


def are_alike(first, second):
    (_, report, weights), (_, other, other_weights) = first, second
    same_figures = (report.metrics, report.train_loss) == (other.metrics, other.train_loss)
    return same_figures and not differing(weights, other_weights)


@pytest.mark.parametrize("key", KERNEL_HEAD_KEYS)
def test_a_key_of_a_kernel_head_makes_another_trial_of_just_that(images, tmp_path, key):
    job = Rig(images, tmp_path).job
    value = True if key == "keep_head" else 100
    for probe, differs in (("kernel", True), (True, False), (False, False)):
        config = Config.from_flat({"model": "tiny:network", "probe": probe})
        assert (job.plan(config).start != job.plan(config.changed(**{key: value})).start) == differs


@pytest.mark.matrix
@pytest.mark.parametrize("key", [key for key in DEFAULTS if key not in (*KERNEL_HEAD_KEYS, "kept_depth")])
def test_a_config_key_that_changes_an_epoch_changes_its_key(key, train, bases):
    has_effect = False
    for name, base in bases.items():
        keys = BASES[name] | {key: OTHER_VALUES[key]}
        changed = train(keys)
        shared = [ours for ours, theirs in zip(base, changed, strict=False) if ours[0] == theirs[0]]
        assert all(map(are_alike, shared, changed)), name
        if 0 < len(shared) < len(base):  # the other trial's checkpoint must serve this one
            assert are_alike(train(keys, shared)[-1], changed[-1]), name
        has_effect |= not are_alike(base[-1], changed[-1])
    assert has_effect, "no base shows what this key does"
