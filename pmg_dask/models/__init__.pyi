from .extraction import extract as extract
from .images import ImageFolder as ImageFolder
from .penalty import GeometricPenalty as GeometricPenalty
from .pretrained import load_model as load_model
from .recorder import Recorder as Recorder
