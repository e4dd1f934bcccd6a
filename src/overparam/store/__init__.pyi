from ._checkpoint import Checkpoint as Checkpoint
from ._files import expanded as expanded
from ._results import AUDIT as AUDIT
from ._results import CURVE as CURVE
from ._results import NARX_CURVE as NARX_CURVE
from ._results import ResultFolder as ResultFolder
from ._results import ResultFormat as ResultFormat
from ._results import gallery_format as gallery_format
