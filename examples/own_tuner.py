"""thawtune's space, Trainable and pruner in a Ray Tuner of your own, here with Optuna's QMC sampler."""

import argparse
import tempfile

import optuna
from ray import tune
from ray.tune.search.optuna import OptunaSearch

import thawtune

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images")
parser.add_argument("--model", default="resnet18.a1_in1k")
parser.add_argument("--pretrained", action=argparse.BooleanOptionalAction, default=True)
arguments = parser.parse_args()

sweep = thawtune.Sweep(
    data=thawtune.Data(path=arguments.images, image_size=64),
    model=arguments.model,
    weights="pretrained" if arguments.pretrained else "none",
    epochs=4,
    space=thawtune.Space(lr=thawtune.Range(3e-4, 3e-3, log=True), unfreeze_layer_step=thawtune.Range(1, 4)),
)

# Any ray.init() will do in place of embedded_ray(), which keeps Ray on loopback.
with tempfile.TemporaryDirectory() as scratch, thawtune.embedded_ray():
    parts = thawtune.tuner_parts(sweep, out=f"{scratch}/weights")
    grid = tune.Tuner(
        parts.trainable,
        param_space=parts.param_space,
        tune_config=tune.TuneConfig(
            metric=parts.metric,
            mode=parts.mode,
            search_alg=OptunaSearch(sampler=optuna.samplers.QMCSampler(seed=0)),
            scheduler=parts.pruner(),  # or any of Tune's but PBT
            num_samples=4,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=scratch),
    ).fit()
    best = grid.get_best_result()
    model = parts.model(best.config, best.metrics)
print(f"Best: {best.config}, {parts.metric} {best.metrics[parts.metric]:.3f}, classes {model.classes}")
