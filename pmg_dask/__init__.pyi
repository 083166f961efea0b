from . import digits as digits
from . import models as models
from . import parallax as parallax
from . import report as report
from . import training as training
from .analysis.claims import verdicts as verdicts
from .analysis.correlation import correlate as correlate
from .errors import ClusterError as ClusterError
from .errors import InputError as InputError
from .errors import PmgError as PmgError
from .errors import StoreError as StoreError
from .importing.ingest import add_run as add_run
from .pipeline.cloud import diagram as diagram
from .pipeline.cloud import measure as measure
from .pipeline.cloud import pointwise as pointwise
from .pipeline.cloud import shape_similarity as shape_similarity
from .pipeline.in_memory import analyze as analyze
from .pipeline.sweep import sweep as sweep
from .report.gallery import figures as figures
from .report.gallery import save_figures as save_figures
from .report.page import write_report as write_report
from .results.diagrams import open_diagrams as open_diagrams
from .results.folder import open_results as open_results
from .training.run import train as train

__version__: str
