# The public names. `__init__.py` reads them from here.

from .api import export as export
from .api import fit as fit
from .api import load as load
from .api import load_model as load_model
from .api import report as report
from .api import resume as resume
from .api import run as run
from .api import stop as stop
from .api import tuner_parts as tuner_parts
from .search.analysis.results import Results as Results
from .search.store.records import Trial as Trial
from .search.tune.pruner import Pruner as Pruner
from .search.tune.ray_start import embedded_ray as embedded_ray
from .spaces.config import TrialConfig as TrialConfig
from .spaces.domain import Choice as Choice
from .spaces.domain import Range as Range
from .spaces.errors import InputError as InputError
from .spaces.errors import StorageError as StorageError
from .spaces.errors import SweepError as SweepError
from .spaces.errors import ThawtuneError as ThawtuneError
from .spaces.factories import AlgorithmsFactory as AlgorithmsFactory
from .spaces.factories import CallbacksFactory as CallbacksFactory
from .spaces.factories import LoggersFactory as LoggersFactory
from .spaces.factories import ModelFactory as ModelFactory
from .spaces.factories import TransformFactory as TransformFactory
from .spaces.presets import default_space as default_space
from .spaces.space import Space as Space
from .spaces.sweep import Budgets as Budgets
from .spaces.sweep import Data as Data
from .spaces.sweep import Resources as Resources
from .spaces.sweep import Search as Search
from .spaces.sweep import Sweep as Sweep
from .trainables.algorithms.batch_growth import BatchGrowth as BatchGrowth
from .trainables.algorithms.gradual_unfreezing import GradualUnfreezing as GradualUnfreezing
from .trainables.algorithms.head_surgery import HeadSurgery as HeadSurgery
from .trainables.algorithms.no_op import NoOpModel as NoOpModel
from .trainables.algorithms.no_op import no_op as no_op
from .trainables.inference.image_model import ImageModel as ImageModel
from .trainables.io.state_dicts import average_state_dicts as average_state_dicts
from .trainables.io.state_dicts import load_checkpoint as load_checkpoint
from .trainables.io.state_dicts import save_checkpoint as save_checkpoint
from .trainables.io.state_dicts import state_dict_to_vector as state_dict_to_vector
from .trainables.io.state_dicts import vector_to_state_dict as vector_to_state_dict

__version__: str
