from .config import load_config as load_config
from .detector_testing import test_detector as test_detector
from .exporting import export as export
from .inference import DeepfakeInferencer as DeepfakeInferencer
from .inference import calibrate as calibrate
from .testing import test as test
from .training import train as train
