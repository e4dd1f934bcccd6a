from ._attack import Gradient as Gradient
from ._attack import Method as Method
from ._attack import WorstCase as WorstCase
from ._attack import attack as attack
from ._bracket import bracket_features as bracket_features
from ._bracket import lipschitz_bounds as lipschitz_bounds
