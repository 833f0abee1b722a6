"""Prepares a portfolio search. Its models are also examined truncated, and at smaller sizes."""

from thawtune.search.setup.model_inspector import ModelInspector
from thawtune.search.setup.preparation import Preparation
from thawtune.spaces.errors import SizeError
from thawtune.spaces.factories import is_factory
from thawtune.spaces.portfolio_space import IMAGE_SIZES
from thawtune.trainables.models.info import Models


class PortfolioPreparation(Preparation):
    def _smaller_sizes(self, model: str) -> list[int]:
        """Return the sizes to try beside `data.image_size`. A factory's model may suit no other."""
        sweep = self.sweep
        is_stated = sweep.full_space.has("image_size") or "image_size" in sweep.data.model_fields_set
        if is_stated or sweep.search.time_budget is None or is_factory(model) or self.earlier is not None:
            return []
        return [size for size in IMAGE_SIZES if size < sweep.data.image_size]

    def add_models(self, inspector: ModelInspector) -> None:
        for model in self.sweep.model_names:
            smaller = self._smaller_sizes(model)
            for size in [*smaller, *self.sweep.full_space.extremes("image_size")]:
                try:
                    whole = inspector.examine(model, size)
                except SizeError:
                    if size in smaller:
                        continue
                    raise
                for info, network in [whole, *inspector.truncated_forms(*whole)]:
                    inspector.add_timed(info, network)

    def complete_space(self, models: Models) -> None:
        """Leave the space as it is. It holds only the user's pins, and each recipe has its own rate."""
