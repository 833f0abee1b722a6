# The public names. `__init__.py` reads them from here.

from .api import (
    export as export,
    load as load,
    load_model as load_model,
    report as report,
    resume as resume,
    run as run,
    tuner_parts as tuner_parts,
)
from .search.analysis.results import Results as Results
from .search.store.records import Trial as Trial
from .search.tune.pruner import Pruner as Pruner
from .search.tune.ray_start import embedded_ray as embedded_ray
from .spaces.config import TrialConfig as TrialConfig
from .spaces.domain import Choice as Choice, Range as Range
from .spaces.errors import (
    InputError as InputError,
    StorageError as StorageError,
    SweepError as SweepError,
    ThawtuneError as ThawtuneError,
)
from .spaces.factories import (
    AlgorithmsFactory as AlgorithmsFactory,
    CallbacksFactory as CallbacksFactory,
    LoggersFactory as LoggersFactory,
    ModelFactory as ModelFactory,
    TransformFactory as TransformFactory,
)
from .spaces.presets import default_space as default_space
from .spaces.space import Space as Space
from .spaces.sweep import (
    Budgets as Budgets,
    Data as Data,
    Resources as Resources,
    Search as Search,
    Sweep as Sweep,
)
from .trainables.algorithms.batch_growth import BatchGrowth as BatchGrowth
from .trainables.algorithms.gradual_unfreezing import GradualUnfreezing as GradualUnfreezing
from .trainables.algorithms.head_surgery import HeadSurgery as HeadSurgery
from .trainables.algorithms.no_op import NoOpModel as NoOpModel, no_op as no_op
from .trainables.inference.image_model import ImageModel as ImageModel
from .trainables.io.state_dicts import (
    average_state_dicts as average_state_dicts,
    load_checkpoint as load_checkpoint,
    save_checkpoint as save_checkpoint,
    state_dict_to_vector as state_dict_to_vector,
    vector_to_state_dict as vector_to_state_dict,
)

__version__: str
