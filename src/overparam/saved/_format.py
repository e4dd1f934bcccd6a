"""The content of ``model.json``, and how it is written, read and checked."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import msgspec
import numpy as np

from overparam._arrays import BLOCK_ENTRIES, slices
from overparam._typing import Array
from overparam.saved._conformal import Calibration
from overparam.saved._domain import Domain
from overparam.saved._dynamics import DynamicsRecord
from overparam.saved._part import FilePart, require_shape
from overparam.tables import FileFormat, Schema
from overparam.threat import Threat

if TYPE_CHECKING:
    from overparam.models import Trees
    from overparam.preprocessing import FittedSteps

MODEL_FILE = "model.json"
_FORMAT, _VERSION = "overparam-model", 1
"""The version rises only if a key changes its meaning. See `FilePart` for additions."""
_TREE_KEYS = ("n_inputs", "link", "base", "roots", "feature", "threshold", "children", "values")

Link = Literal["logistic", "softmax", "shares"]


class StoredAffine(FilePart, frozen=True, tag="affine", tag_field="kind"):
    """``X @ coef.T + intercept``, with a row of ``coef`` for each output."""

    coef: Array
    intercept: Array

    def check(self, n_inputs: int, n_outputs: int) -> None:
        require_shape("coef", self.coef, n_outputs, n_inputs)
        require_shape("intercept", self.intercept, n_outputs)

    def predict(self, X: Array) -> Array:
        return X @ self.coef.T + self.intercept


class StoredTrees(FilePart, frozen=True, tag="trees", tag_field="kind"):
    """The values of `Trees.to_dict`."""

    trees: dict[str, Any]

    @cached_property
    def _trees(self) -> "Trees":
        from overparam.models import Trees

        return Trees.from_dict(self.trees)

    def check(self, n_inputs: int, n_outputs: int) -> None:
        _require_known(self.trees, _TREE_KEYS)
        if self._trees.n_inputs != n_inputs:
            raise ValueError(f"`trees` take {self._trees.n_inputs} inputs in place of {n_inputs}")
        require_shape("trees", self.predict(np.zeros((1, n_inputs)))[0], n_outputs)

    def predict(self, X: Array) -> Array:
        return self._trees.predict(X)


class StoredFit(FilePart, frozen=True):
    """Any preprocessing, as `FittedSteps.to_dict` gives it, and then a form."""

    steps: dict[str, Any] | None
    form: StoredAffine | StoredTrees

    @cached_property
    def _steps(self) -> "FittedSteps":
        from overparam.preprocessing import FittedSteps

        return FittedSteps.from_dict(self.steps or {})

    def check(self, n_inputs: int, n_outputs: int) -> None:
        if self.steps is not None and self._steps.n_features != n_inputs:
            raise ValueError(f"`steps` take {self._steps.n_features} inputs in place of {n_inputs}")
        self.form.check(n_inputs, n_outputs)

    def preprocessed(self, X: Array) -> Array:
        """Return the inputs of the form."""
        return X if self.steps is None else self._steps.transform(X)

    def predict(self, X: Array) -> Array:
        """Return the outputs, with NaN for a row that has a gap or that the steps cannot take."""
        blocks = slices(len(X), 1 + BLOCK_ENTRIES // X.shape[1])
        # In one memory order, the last digit does not depend on the order of a file's columns.
        return np.vstack([self._predict_block(np.ascontiguousarray(X[rows])) for rows in blocks])

    def _predict_block(self, X: Array) -> Array:
        with np.errstate(all="ignore"):
            is_whole = np.isfinite(X).all(axis=1, keepdims=True)
            if self.steps is not None:
                X = self.preprocessed(np.where(is_whole, X, 0.0))
                is_whole &= np.isfinite(X).all(axis=1, keepdims=True)
            outputs = self.form.predict(X if is_whole.all() else np.where(is_whole, X, 0.0))
        return np.where(is_whole & np.isfinite(outputs).all(axis=1, keepdims=True), outputs, np.nan)


class Predictor(FilePart, frozen=True):
    """One of the compared models, fitted to all the rows."""

    fit: StoredFit
    calibration: Calibration
    is_proven: bool
    """False if some held-out worst errors had no bound, and those attained stand in."""
    link: Link | None
    """How a classifier's scores become probabilities."""


class TargetModels(FilePart, frozen=True):
    """The models of one target under one threat."""

    kind: Literal["regression", "classification"]
    recommended: str
    ranking: tuple[str, ...]
    """The names of the models, best first."""
    beats_baseline: bool
    assessed: str
    models: dict[str, Predictor]

    def __post_init__(self) -> None:
        if self.recommended not in self.models:
            raise ValueError(f"the recommended model {self.recommended!r} is not among `models`")
        if sorted(self.ranking) != sorted(self.models):
            raise ValueError("`ranking` does not name the `models`")


class UnderThreat(FilePart, frozen=True):
    """All that depends on the threat."""

    description: str
    settings: dict[str, Any]
    """The values of `Threat.to_dict`."""
    domain: Domain | None
    """None if no column is numeric."""
    targets: dict[str, TargetModels]

    @cached_property
    def threat(self) -> Threat:
        return Threat.from_dict(self.settings)


class ModelRecord(FilePart, frozen=True, tag="table", tag_field="kind"):
    """Models that predict each row of a table from that row."""

    written_by: str
    trained_on: str
    n_samples: int
    schema: Schema
    threats: list[UnderThreat]

    def __post_init__(self) -> None:
        schema = self.schema
        # Of two classes, the one score is the lead of the second.
        n_outputs = n_classes if (n_classes := len(schema.classes or ())) > 2 else 1
        if not self.threats:
            raise ValueError("`threats` is empty")
        for each in self.threats:
            centre = np.empty(0) if each.domain is None else each.domain.centre
            require_shape("centre", centre, len(schema.numeric))
            if set(each.targets) != set(schema.targets):
                raise ValueError("`targets` are not those of `schema`")
            for target in each.targets.values():
                for name, model in target.models.items():
                    try:
                        model.fit.check(len(schema.mean), n_outputs)
                    except ValueError as error:
                        raise ValueError(f"in the model {name!r}, {error}") from None


def to_json(record: ModelRecord | DynamicsRecord) -> str:
    """Return the text of the file: strict JSON in ASCII, with a line for each top key."""
    content = msgspec.to_builtins(record, enc_hook=lambda array: array.tolist())
    header = {"format": _FORMAT, "format_version": _VERSION, "checksum": _checksum(content)}
    lines = (f'"{key}": {_compact(value)}' for key, value in (header | content).items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_record(path: Path) -> ModelRecord | DynamicsRecord:
    """Return what a file holds, or raise ValueError with its name and what is wrong with it."""

    def damaged(cause: str) -> NoReturn:
        raise ValueError(
            f"{path} is damaged ({cause}); restore it, or delete it and repeat the command "
            "that wrote it."
        ) from None

    data = path.read_bytes()
    try:
        content = json.loads(data, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        if not data.strip():
            damaged("it is empty")
        if isinstance(error, json.JSONDecodeError) and data.lstrip().startswith(b"{"):
            is_cut = data.count(b"{") > data.count(b"}")
            damaged("it is cut short" if is_cut else f"it is not JSON: {error}")
        if _FORMAT.encode() in data:
            damaged(str(error))
        content = None
    if not isinstance(content, dict) or content.pop("format", None) != _FORMAT:
        raise ValueError(
            f"{path} is not a model of overparam; give the {MODEL_FILE} that audit or narx "
            "wrote with --out, or its folder."
        )
    version, checksum = content.pop("format_version", None), content.pop("checksum", None)
    if type(version) is not int or version < 1:
        damaged("`format_version` is not a version")
    if version > _VERSION:
        raise ValueError(
            f"{path} has format version {version} and this overparam reads version {_VERSION}; "
            "upgrade overparam."
        )
    try:
        is_intact = checksum == _checksum(content)
    except ValueError:
        damaged("it holds a number that is not finite")
    try:
        record: ModelRecord | DynamicsRecord = msgspec.convert(
            content, ModelRecord | DynamicsRecord, dec_hook=_as_array
        )
        if isinstance(record, ModelRecord):
            # These two are dataclasses, in which msgspec passes over unknown keys.
            schema = content["schema"]
            _require_known(schema, [each.name for each in fields(Schema)])
            _require_known(schema["file_format"], [each.name for each in fields(FileFormat)])
    except (msgspec.ValidationError, ValueError) as error:
        if not is_intact:
            damaged(str(error))
        raise ValueError(
            f"{path} was written by {content.get('written_by')}, and has a part that this "
            f"overparam does not know ({error}); upgrade overparam."
        ) from None
    if not is_intact:
        damaged("it has been edited, and does not match its checksum")
    return record


def _require_known(content: dict[str, Any], keys: Iterable[str]) -> None:
    if unknown := sorted(content.keys() - keys):
        raise ValueError(f"Object contains unknown field `{unknown[0]}`")


def _compact(value: Any, *, sort_keys: bool = False) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False, sort_keys=sort_keys)


def _checksum(content: dict[str, Any]) -> str:
    """Return a hash of the values, which survives a JSON tool that writes them in its own way."""
    text = re.sub(r"\.0(?=[,\]}])", "", _compact(content, sort_keys=True))
    return hashlib.sha256(re.sub(r"-0(?=[,\]}])", "0", text).encode()).hexdigest()


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"it holds {name} in place of a number")


def _as_array(_: type, value: Any) -> Array:
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError("its lists differ in length") from None
    if array.dtype.kind not in "fi" or array.ndim == 0:
        raise ValueError("Expected a list of numbers")
    return array.astype(np.float64, copy=False)
