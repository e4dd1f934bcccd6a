from ._build import BuiltModel as BuiltModel
from ._build import Candidates as Candidates
from ._build import build_model as build_model
from ._format import MODEL_FILE as MODEL_FILE
from ._model import PredictionInterval as PredictionInterval
from ._model import Predictions as Predictions
from ._model import SavedModel as SavedModel
