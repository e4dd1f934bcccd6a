from ._norms import dual_exponent as dual_exponent
from ._norms import keep_largest as keep_largest
from ._norms import lp_norm as lp_norm
from ._norms import maximiser as maximiser
from ._threat import Threat as Threat
from ._threat import check_threat as check_threat
from ._threat import distinct_labels as distinct_labels
from ._threat import project as project
