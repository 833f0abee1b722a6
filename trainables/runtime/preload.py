"""Imported by Ray in a new worker process, before it is given an actor. See `loading.preloading`."""

import importlib
import os

from thawtune.trainables.runtime.loading import NEEDS, kept_for_good, load_composer

with kept_for_good():
    for name in ("thawtune.trainables.runtime.trainable", "thawtune.trainables.runtime.worker", "timm"):
        importlib.import_module(name)
if os.environ.get(NEEDS) in ("trials", "all"):
    load_composer(is_whole=os.environ[NEEDS] == "all")
