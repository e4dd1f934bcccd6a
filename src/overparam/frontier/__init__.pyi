from ._best import best_frontier as best_frontier
from ._path import AdversarialPath as AdversarialPath
from ._path import adversarial_path as adversarial_path
from ._result import Frontier as Frontier
from ._trace import trace_frontier as trace_frontier
