"""The search behind a sweep of forests."""

from overparam._typing import Array
from overparam.attacks._attack import _Search
from overparam.attacks._predictor import Predictor
from overparam.models import read_model
from overparam.threat import Threat


class NonlinearAttack:
    def __init__(self, predictor: Predictor, threat: Threat, gradient: None, seed: int) -> None:
        self._model, self._seed = read_model(predictor.model, predictor.X, threat), seed

    def run(self, radius: float, target: int) -> tuple[Array, Array]:
        return _Search(self._model, radius, None, self._seed)._changes(target)
