# The public API. `__init__.py` reads this file, and imports each name on first use.
from . import losses as losses
from . import metrics as metrics
from . import plots as plots
from . import theory as theory
from .estimator import RISANClassifier as RISANClassifier
from .estimator import cost_scorer as cost_scorer
from .experiments.compare import compare as compare
from .losses import DoubleSigmoidLoss as DoubleSigmoidLoss
from .losses import double_sigmoid as double_sigmoid
from .models import backbones as backbones
from .models.base import AbstainingModel as AbstainingModel
from .models.dac import DAC as DAC
from .models.existing import ExistingClassifier as ExistingClassifier
from .models.fit_metrics import CostRisk as CostRisk
from .models.fit_metrics import Coverage as Coverage
from .models.fit_metrics import SelectiveRisk as SelectiveRisk
from .models.gambler import DeepGamblers as DeepGamblers
from .models.kernel import KernelMachine as KernelMachine
from .models.mc_dropout import MCDropout as MCDropout
from .models.risan import RISAN as RISAN
from .models.sat import SelfAdaptiveTraining as SelfAdaptiveTraining
from .models.selectivenet import SelectiveNet as SelectiveNet
from .models.softmax import SoftmaxResponse as SoftmaxResponse
from .selection.operating_point import OperatingPoint as OperatingPoint
from .training.recipe import Recipe as Recipe
from .utils.errors import GuaranteeError as GuaranteeError
from .utils.errors import RisanError as RisanError
from .workflows.audit import audit as audit
from .workflows.calibrate import calibrate as calibrate
from .workflows.explain import explain as explain
from .workflows.rollback import rollback as rollback
from .workflows.run import Run as Run
from .workflows.run import load as load
from .workflows.train import resume as resume
from .workflows.train import train as train

__version__: str
