"""Warnings about keys of a space that are valid, but unlikely to do what the user meant."""

import random

from thawtune.spaces.augmentation import Augmentation
from thawtune.spaces.domain import Range
from thawtune.spaces.sweep import Sweep

_WIDE = 100  # a range's upper end over its lower end


def lopsided_ranges(sweep: Sweep) -> list[str]:
    """Return warnings about ranges of real numbers that span powers of ten without `log`."""
    warnings = []
    for key, domain in sweep.full_space.domains.items():
        if not isinstance(domain, Range) or domain.log or domain.whole:
            continue
        if 0 < _WIDE * domain.min <= domain.max:
            warnings.append(
                f"Nine in ten draws of {key} will be above {domain.max / 10:g}, although its range begins at "
                f"{domain.min:g}. Add `log: true` to try each power of ten as often."
            )
    return warnings


def unread_keys(sweep: Sweep) -> list[str]:
    """Return warnings about custom keys that no factory can read, or that may be misspelt built-in keys."""
    if sweep.has_factory:
        flat = sweep.full_space.flat_keys
        return (
            [f"These keys are not built in, and are left to your factories: {', '.join(flat)}."]
            if flat
            else []
        )
    keys = sorted(sweep.full_space.custom_keys)
    return [f"Nothing reads space.custom.{key}, as the sweep has no factory." for key in keys]


def keys_without_their_condition(sweep: Sweep) -> list[str]:
    """Return warnings about keys that need another key's value, which no trial has."""
    space = sweep.full_space
    warnings = []
    if any(space.extremes("cooldown_epochs")) and "constant" not in space.extremes("lr_schedule"):
        warnings.append("space.cooldown_epochs has no effect without lr_schedule: constant.")
    augments = [Augmentation.named(augment or sweep.data.augment) for augment in space.extremes("augment")]
    if space.has("augment_strength") and all(augment.distortion == "none" for augment in augments):
        warnings.append("space.augment_strength has no effect without augment: warp, standard or strong.")
    return warnings


def keys_without_effect(sweep: Sweep) -> list[str]:
    """Return warnings about searched keys that have no effect in any of many draws."""
    if sweep.space is None:
        return []
    space = sweep.full_space
    rng = random.Random(0)
    idle = set(space.tuned)
    for _ in range(500):
        idle -= space.build(lambda key, domain: domain.draw(rng), sweep.epochs).effective(sweep.epochs).keys()
        if not idle:
            return []
    return [f"space.{k} has no effect beside the other keys, so it is not searched." for k in sorted(idle)]
