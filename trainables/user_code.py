"""Imports the factories that a sweep names, and sends their modules to the workers."""

import importlib
import io
import os
import pkgutil
import sys
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from thawtune.spaces.cache_folder import cache_folder
from thawtune.spaces.errors import InputError, suggest
from thawtune.spaces.factories import FACTORY_KEYS, is_factory, is_placeholder
from thawtune.spaces.plan import digest
from thawtune.spaces.section import as_list
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.patches import restoring_signal_handlers

Factories = dict[str, Callable[..., Any]]  # a model's by its name, the others by their sweep key
MAX_SOURCE_BYTES = 20 * 10**6
_INSTALLED = {"site-packages", "dist-packages"}


def _put_on_path(folder: str) -> None:
    """Put a folder before installed packages but after the standard library, which it must not shadow."""
    library = Path(sysconfig.get_path("stdlib"))
    library_places = [
        place for place, entry in enumerate(sys.path) if Path(entry) in (library, library / "lib-dynload")
    ]
    place = max(library_places, default=-1) + 1
    if folder not in sys.path[: place + 1]:
        sys.path.insert(place, folder)


def import_factory(key: str, factory: Any, folder: str | None) -> Callable[..., Any]:
    if not isinstance(factory, str):
        return factory
    if is_placeholder(factory):
        raise InputError(
            f"{key}: the factory {factory} was passed as a callable that cannot be imported. Pass it again "
            f"from Python, as in thawtune.resume(folder, {key}=...) or thawtune.load(folder, {key}=...)."
        )
    if folder is not None:
        _put_on_path(folder)
    importlib.invalidate_caches()
    module, _, function = factory.partition(":")
    with restoring_signal_handlers():
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # the user's module was found, and one of its own imports failed
            raise InputError(f"{key}: no module '{module}' is installed or found in {folder}.") from None
    try:
        found = pkgutil.resolve_name(factory)
    except AttributeError:
        found = None
    if not callable(found) and module.partition(".")[0] in sys.stdlib_module_names:
        raise InputError(
            f"{key}: '{module}' is a module of Python's standard library. Give yours another name."
        )
    if not callable(found):
        raise InputError(f"{key}: the module '{module}' has no function '{function}'.")
    return found


def import_factories(sweep: Sweep, folder: str | None, given: Mapping[str, Any] | None = None) -> Factories:
    """Import the sweep's factories. `given` has those that the caller passes again, by sweep key."""
    models = {
        name: model for name, model in zip(sweep.model_names, sweep.model, strict=True) if is_factory(name)
    }
    named = models | sweep.hooks | matched_factories(sweep, given or {})
    return {
        key: import_factory("model" if key in models else key, factory, folder)
        for key, factory in named.items()
    }


def matched_factories(sweep: Sweep, given: Mapping[str, Any]) -> Factories:
    """Return the callables that a caller passes again, under the names that `Factories` uses."""
    for key in given:
        if key not in ("model", *FACTORY_KEYS):
            raise InputError(f"{key}: unknown argument. {suggest(key, ('model', *FACTORY_KEYS))}")
        if key != "model" and key not in sweep.hooks:
            raise InputError(f"{key}: the sweep was run without this factory.")
    matched = dict(given)
    names = sweep.model_names
    if "model" in matched:
        models = as_list(matched.pop("model"))
        if len(models) != len(names):
            raise InputError(f"model: pass one for each of {', '.join(names)}, in that order.")
        matched |= {name: model for name, model in zip(names, models, strict=True) if is_factory(name)}
    return matched


@dataclass(frozen=True)
class ShippedCode:
    """The factories, with the source of the modules that are not installed."""

    pickled: bytes
    sources: dict[str, dict[str, bytes]]  # by the folder on sys.path, then by the path within it

    @classmethod
    def of(cls, factories: Factories) -> "ShippedCode":
        if not factories:
            return cls(b"", {})
        from ray import cloudpickle

        modules: set[str] = set()

        class Pickler(cloudpickle.CloudPickler):
            def reducer_override(self, thing: Any) -> Any:
                is_module = isinstance(thing, type(sys))
                modules.add(str(getattr(thing, "__name__" if is_module else "__module__", "")))
                return super().reducer_override(thing)

        pickled = io.BytesIO()
        try:
            Pickler(pickled).dump(factories)
        except (TypeError, cloudpickle.pickle.PicklingError) as error:
            raise InputError(f"A factory holds something that cannot be sent to workers: {error}.") from None
        roots = {root for name in modules if (root := _local_root(name.partition(".")[0]))}
        return cls(pickled.getvalue(), {str(root): _sources(root) for root in sorted(roots)})

    def install(self) -> Factories:
        if not self.pickled:
            return {}
        from ray import cloudpickle

        for root, files in self.sources.items():
            if all(_holds(Path(root, name), content) for name, content in files.items()):
                _put_on_path(root)
            else:
                _put_on_path(_copy_to_cache(files))
        importlib.invalidate_caches()
        return dict(cloudpickle.loads(self.pickled))


def _copy_to_cache(files: Mapping[str, bytes]) -> str:
    """Write source files into the node cache, and return their folder."""
    key = digest({name: content.hex() for name, content in files.items()})
    folder = Folder(cache_folder() / f"code-{key}")
    for name, content in files.items():
        folder.write(name, content)
    return folder.location


def _holds(path: Path, content: bytes) -> bool:
    return os.access(path, os.R_OK) and path.read_bytes() == content


def _module_path(name: str) -> Path | None:
    """Return the file or folder of an imported top-level module."""
    attributes: Mapping[str, Any] = getattr(sys.modules.get(name), "__dict__", {})
    place = next(iter(attributes.get("__path__") or ()), None) or attributes.get("__file__")
    return Path(place).absolute() if isinstance(place, str) else None


def _local_root(name: str) -> Path | None:
    path = _module_path(name)
    if path is None or name in ("thawtune", "__main__") or _INSTALLED & set(path.parts):
        return None
    return None if path.is_relative_to(sysconfig.get_path("stdlib")) else path.parent


def _sources(root: Path) -> dict[str, bytes]:
    """Return the source of the modules in `root`, and of the packages there that have been imported."""
    files = list(root.glob("*.py"))
    for name in list(sys.modules):
        if "." not in name and name != "thawtune" and _module_path(name) == root / name:
            files += (root / name).rglob("*.py")
    files = [file for file in files if os.access(file, os.R_OK)]
    if sum(file.stat().st_size for file in files) > MAX_SOURCE_BYTES:
        raise InputError(f"{root} holds over 20 MB of Python source. Move your factories, or install them.")
    return {str(file.relative_to(root)): file.read_bytes() for file in files}
