from . import data_pipeline as data_pipeline
from . import export as export
from . import io as io
from . import kernels as kernels
from . import layers as layers
from . import losses as losses
from . import metrics as metrics
from . import models as models
from . import runtimes as runtimes
from . import tiling as tiling
from . import training as training
from .errors import InputError as InputError
from .errors import MrisrError as MrisrError
from .evaluation import evaluate as evaluate
from .jobs.files import degrade_file as degrade_file
from .jobs.files import upscale_file as upscale_file
from .jobs.fusion import fuse_stacks as fuse_stacks
from .jobs.images import degrade as degrade
from .jobs.images import inspect_acquisition as inspect_acquisition
from .jobs.images import upscale as upscale
from .jobs.settings import Upscaler as Upscaler
from .jobs.study import upscale_study as upscale_study
from .models import load_model as load_model
from .training import train as train

__version__: str
