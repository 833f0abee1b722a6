"""Imports the factories that a sweep names, and carries their modules to workers."""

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

from thawtune.spaces.errors import InputError, suggest
from thawtune.spaces.factories import FACTORY_KEYS, is_factory, is_placeholder
from thawtune.spaces.plan import digest
from thawtune.spaces.section import as_list
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.io.node_cache import cache_folder
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.patches import restoring_signal_handlers

Factories = dict[str, Callable[..., Any]]  # a model's by its name, the others by their sweep key
MAX_SOURCE_BYTES = 20 * 10**6
_INSTALLED = {"site-packages", "dist-packages"}


def _put_on_path(folder: str) -> None:
    """Before installed packages, but behind the standard library, which a `random.py` there would hide."""
    library = Path(sysconfig.get_path("stdlib"))
    own = [place for place, entry in enumerate(sys.path) if Path(entry) in (library, library / "lib-dynload")]
    if folder not in sys.path[: (behind := max(own, default=-1) + 2)]:
        sys.path.insert(behind - 1, folder)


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
            raise InputError(f"{key}: no module '{module}' is installed or lies in {folder}.") from None
    try:
        found = pkgutil.resolve_name(factory)
    except AttributeError:
        found = None
    if not callable(found) and module.partition(".")[0] in sys.stdlib_module_names:
        raise InputError(f"{key}: '{module}' is a module of Python's own. Give yours another name.")
    if not callable(found):
        raise InputError(f"{key}: the module '{module}' has no function '{function}'.")
    return found


def import_factories(sweep: Sweep, folder: str | None, given: Mapping[str, Any] | None = None) -> Factories:
    """`given` has those that a caller passes again, under their sweep keys."""
    models = {name: m for name, m in zip(sweep.model_names, sweep.model, strict=True) if is_factory(name)}
    named = models | sweep.hooks | matched_factories(sweep, given or {})
    return {key: import_factory("model" if key in models else key, f, folder) for key, f in named.items()}


def matched_factories(sweep: Sweep, given: Mapping[str, Any]) -> Factories:
    """The callables that a caller passes again, under the names that `Factories` uses."""
    for key in given:
        if key not in ("model", *FACTORY_KEYS):
            raise InputError(f"{key}: unknown argument. {suggest(key, ('model', *FACTORY_KEYS))}")
        if key != "model" and key not in sweep.hooks:
            raise InputError(f"{key}: the sweep was run without this factory.")
    matched = dict(given)
    names = sweep.model_names
    if "model" in matched:
        if len(models := as_list(matched.pop("model"))) != len(names):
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
            if not all(_holds(Path(root, name), content) for name, content in files.items()):
                root = str(cache_folder() / f"code-{digest({n: c.hex() for n, c in files.items()})}")
                for name, content in files.items():
                    Folder(root).write(name, content)
            _put_on_path(root)
        importlib.invalidate_caches()
        return dict(cloudpickle.loads(self.pickled))


def _holds(path: Path, content: bytes) -> bool:
    return os.access(path, os.R_OK) and path.read_bytes() == content


def _home(name: str) -> Path | None:
    """The file or folder of an imported top-level module."""
    attributes: Mapping[str, Any] = getattr(sys.modules.get(name), "__dict__", {})
    place = next(iter(attributes.get("__path__") or ()), None) or attributes.get("__file__")
    return Path(place).absolute() if isinstance(place, str) else None


def _local_root(name: str) -> Path | None:
    home = _home(name)
    if home is None or name in ("thawtune", "__main__") or _INSTALLED & set(home.parts):
        return None
    return None if home.is_relative_to(sysconfig.get_path("stdlib")) else home.parent


def _sources(root: Path) -> dict[str, bytes]:
    """The modules that stand in `root`, and the packages there that have been imported."""
    files = list(root.glob("*.py"))
    for name in [name for name in list(sys.modules) if "." not in name and name != "thawtune"]:
        if _home(name) == root / name:
            files += (root / name).rglob("*.py")
    files = [file for file in files if os.access(file, os.R_OK)]
    if sum(file.stat().st_size for file in files) > MAX_SOURCE_BYTES:
        raise InputError(f"{root} holds over 20 MB of Python source. Move your factories, or install them.")
    return {str(file.relative_to(root)): file.read_bytes() for file in files}
