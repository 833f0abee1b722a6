"""How long a fit takes by default, and how many images its search can afford."""

from thawtune.spaces.fit_space import CANDIDATES, sizes_for
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.compute import MULTIPLY_ADDS_A_SECOND, Compute
from thawtune.trainables.cache.cache_budget import stored_rows
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.messages.job import Job
from thawtune.trainables.methods.probe.solver.limits import CANDIDATE_FEATURES, MAX_LANDMARKS

_ALWAYS_READ = 5000  # up to this many training images, no sample is drawn
# More workers enlarge the sample by at most this factor, because each trial still runs on one worker.
_MAX_GROWTH = 4
# Use every image if there are at most this many times as many as the budget allows.
_SAMPLE_SLACK = 1.5


def _cores(compute: Compute) -> float:
    """Return how many cores a worker is worth."""
    return compute.speed / MULTIPLY_ADDS_A_SECOND["cpu"]


def _budget(sweep: Sweep, images: int, compute: Compute) -> float:
    return sweep.search.time_budget or 60 * min(60, max(5, round(images / _cores(compute) / 150)))


def _growth(compute: Compute) -> float:
    """With more workers, trials run side by side, and so each may take a larger share of the time."""
    return float(min(_MAX_GROWTH, max(1, (compute.workers / 2) ** 0.5)))


def _val_limit(sweep: Sweep, budget: float, compute: Compute, classes: int) -> int:
    return sweep.data.val_limit or int(max(500, 2 * budget * _cores(compute) * _growth(compute), 5 * classes))


def sample_size(seconds: float, compute: Compute, classes: int) -> int:
    """Return how many training images a search of this length can afford. It doubles in steps."""
    wanted = max(seconds * compute.speed * _growth(compute) / 15e9, 20 * classes)
    size = 500
    while 2 * size <= wanted:
        size *= 2
    return size


def searched_images(sweep: Sweep, catalog: Catalog, compute: Compute) -> float:
    """Return the most training images that a trial of the search may have."""
    size = sample_size(sweep.search.time_budget or 0, compute, len(catalog.classes))
    return min(catalog.training_images, _SAMPLE_SLACK * size)


def default_sample(sweep: Sweep, compute: Compute, images: int) -> int | None:
    """Return `data.sample` for so many training images, or None if they are few enough to read them all."""
    budget = _budget(sweep, images, compute)
    pinned = sweep.full_space.extremes("train_limit")[0]
    size = (pinned or sample_size(budget, compute, 0)) + _val_limit(sweep, budget, compute, 0)
    is_given_a_part = sweep.data.train_fraction < 1
    return size if images > max(_ALWAYS_READ, 3 * size) and not is_given_a_part else None


def with_fit_defaults(sweep: Sweep, listing: Listing, compute: Compute) -> Sweep:
    """Fill in a time budget that grows with the images, and the validation images that it can afford."""
    labels = {entry.label for entry in listing.entries}
    classes = len(labels if listing.task == "multiclass" else listing.classes or ())
    budget = _budget(sweep, len(listing.entries) + len(listing.reserve), compute)
    data: dict[str, float | None] = {"val_limit": _val_limit(sweep, budget, compute, classes)}
    if listing.sample != sweep.data.sample:
        data["sample"] = listing.sample
        if "val_fraction" not in sweep.data.model_fields_set:
            data["val_fraction"] = 0.5  # so that the limit decides. The sample has been drawn for both.
    search = sweep.search.model_copy(update={"time_budget": budget})
    return sweep.model_copy(update={"search": search, "data": sweep.data.model_copy(update=data)})


def search_limit(sweep: Sweep, catalog: Catalog, compute: Compute) -> int | None:
    """Return the `train_limit` of a fit's trials."""
    if sweep.full_space.has("train_limit"):
        pinned: int | None = sweep.full_space.extremes("train_limit")[0]
        return pinned
    size = sample_size(sweep.search.time_budget or 0, compute, len(catalog.classes))
    count = len(catalog.splits["train"])
    if count > _SAMPLE_SLACK * size:
        return size
    return min(size, catalog.training_images) if catalog.in_reserve and size > _SAMPLE_SLACK * count else None


def probe_cache_bytes(job: Job, compute: Compute) -> int:
    """Return the most that a fit's probes put into the node cache: decoded images, and their features."""
    sweep = job.sweep
    catalog = job.catalog
    counts = [catalog.training_count(search_limit(sweep, catalog, compute)), len(catalog.splits["val"])]
    with_taps = sum(count for count in counts if count <= MAX_LANDMARKS)
    affordable = (sweep.search.time_budget or 0) * compute.speed / sum(counts)  # multiply-adds an image
    total = 0
    for model in sweep.model_names:
        for size in sizes_for(model, sweep.full_space):
            if model not in CANDIDATES or CANDIDATES[model].work(size) <= affordable:
                total += 3 * size**2 * sum(counts) + 4 * CANDIDATE_FEATURES * with_taps
    return total


def tuning_cache_bytes(job: Job, compute: Compute) -> int:
    """Return the frozen output that tuning a model may put into the node cache, at its largest size."""
    rows = stored_rows(job.sweep, job.catalog, search_limit(job.sweep, job.catalog, compute))
    values = max(sum(info.cut_values) for info in job.models.values())
    return min(4 * values * rows, int(job.sweep.budgets.frozen_output))
