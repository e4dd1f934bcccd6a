"""The readers of scikit-learn's trees and, through Treelite, of XGBoost's and LightGBM's."""

import json
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import compose, dummy, ensemble, preprocessing, tree
from sklearn.base import is_classifier

from overparam._typing import Array, Estimator, Indices, Mask
from overparam.models._forms import Chain, Form, UnreadableError
from overparam.models._registry import StepInput, register, scaling
from overparam.models._trees import LEAF, LINKS, GuidedBlackBox, Nodes, Trees, last_single

Cells: TypeAlias = Callable[[int, Indices], tuple[Array, Indices]]
"""Given an input and the categories that a split lists: the edges that cut the input into cells,
and for each cell 0 if it is listed, 1 if it is not, and 2 if it counts as missing."""

_TREES = (
    *(tree.DecisionTreeRegressor, tree.ExtraTreeRegressor),
    *(tree.DecisionTreeClassifier, tree.ExtraTreeClassifier),
)
_CATEGORICAL = 2
"""Treelite's code for the type of a node."""
_LIGHTGBM_ZERO = float(np.float32(1e-35))
"""LightGBM takes inputs up to this size as 0."""


# scikit-learn


@register(*_TREES)
def _tree(step: Estimator, given: StepInput) -> Form:
    return fed_trees(_sum([step], given, 1.0), given)


@register(ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor)
@register(ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier)
def _forest(step: Estimator, given: StepInput) -> Form:
    return fed_trees(_sum(step.estimators_, given, 1 / len(step.estimators_)), given)


@register(ensemble.BaggingClassifier)
def read_bagged_trees(step: Estimator, given: StepInput) -> Form:
    """Read trees that each see some of the columns and, in a classifier, some of the classes."""
    members = []
    for member, seen in zip(step.estimators_, step.estimators_features_, strict=True):
        nodes = _nodes(member, 1 / len(step.estimators_))
        if is_classifier(step):
            spread = np.eye(step.n_classes_)[member.classes_]
            nodes = nodes._replace(values=nodes.values @ spread)
        members.append(nodes._replace(feature=np.append(seen, LEAF)[nodes.feature]))
    return fed_trees(Trees.of(members, np.zeros(1), given.n_features), given)


@register(ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier)
def _boosting(step: Estimator, given: StepInput) -> Form:
    is_prior = isinstance(step.init_, dummy.DummyClassifier) and step.init_.strategy == "prior"
    if not (is_prior or isinstance(step.init_, str | dummy.DummyRegressor)):
        raise UnreadableError
    trees = Trees.side_by_side(
        [_sum(each, given, step.learning_rate) for each in step.estimators_.T]
    )
    first = (given.table.iloc if hasattr(given.table, "iloc") else given.table)[:1]
    scores = getattr(step, "decision_function", step.predict)(first)
    return fed_trees(
        replace(trees, base=np.ravel(scores) - trees.predict(given.values[:1])[0]), given
    )


@register(ensemble.AdaBoostRegressor)
def _weighted_median(step: Estimator, given: StepInput) -> Form:
    weights = step.estimator_weights_ / step.estimator_weights_.sum()
    members = list(map(_nodes, step.estimators_, weights))
    return GuidedBlackBox(step.predict, Trees.of(members, np.zeros(1), given.n_features))


def _sum(members: Iterable[Estimator], given: StepInput, weight: float) -> Trees:
    return Trees.of([_nodes(each, weight) for each in members], np.zeros(1), given.n_features)


def _nodes(member: Estimator, weight: float) -> Nodes:
    if type(member) not in _TREES:
        raise UnreadableError
    nodes = member.tree_
    if is_classifier(member) and nodes.n_outputs > 1:
        raise UnreadableError
    left, right = nodes.children_left, nodes.children_right
    return Nodes(
        np.where(left < 0, LEAF, nodes.feature),
        last_single(nodes.threshold, inclusive=True),
        np.column_stack([left, right, np.where(nodes.missing_go_to_left, left, right)]),
        weight * nodes.value.reshape(nodes.node_count, -1),
    )


@register(ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier)
def _histogram_boosting(step: Estimator, given: StepInput) -> Form:
    known: dict[int, Any] = {}
    if step.is_categorical_ is not None:
        # Treelite takes only whole numbers as categories, so a copy gets their positions.
        step = deepcopy(step)
        encoder = _inner_encoder(step)
        levels = [pd.Index(each).dropna() for each in encoder.categories_]
        known = dict(zip(np.flatnonzero(step.is_categorical_).tolist(), levels, strict=True))
        encoder.categories_ = [np.arange(len(each)) for each in levels]

    def cells(column: int, listed: Indices) -> tuple[Array, Indices]:
        is_unlisted = ~np.isin(np.arange(len(known[column])), listed)
        if not given.moving[column]:
            edges = np.arange(0.5, len(is_unlisted) - 1, dtype=np.float64)
            return edges, is_unlisted.astype(np.intp)
        # Any number but the categories themselves counts as missing.
        points, kinds = known[column].to_numpy(float), np.full(2 * len(is_unlisted) + 1, 2)
        kinds[1::2] = is_unlisted
        return np.column_stack([np.nextafter(points, -np.inf), points]).ravel(), kinds

    trees = _convert(step, lambda library: library.sklearn.import_model(step), np.positive, cells)
    fixed = {column: each for column, each in known.items() if not given.moving[column]}
    return fed_trees(trees, given, _coded(given, fixed))


def _inner_encoder(step: Estimator) -> Estimator:
    """Return the encoder in which histogram boosting keeps its categories.

    No public attribute names them, so it is sought by type. Any other layout is left unread.
    """
    encoders = [
        encoder
        for part in vars(step).values()
        if isinstance(part, compose.ColumnTransformer)
        for encoder in part.named_transformers_.values()
        if type(encoder) is preprocessing.OrdinalEncoder
    ]
    if len(encoders) != 1 or len(encoders[0].categories_) != np.sum(step.is_categorical_):
        raise UnreadableError
    return encoders[0]


# XGBoost and LightGBM, by name since importing them is slow


@register("xgboost.core.Booster", "xgboost.sklearn.XGBRegressor", "xgboost.sklearn.XGBClassifier")
@register("xgboost.sklearn.XGBRFRegressor", "xgboost.sklearn.XGBRFClassifier")
def _xgboost(step: Estimator, given: StepInput) -> Form:
    booster = step.get_booster() if hasattr(step, "get_booster") else step
    if json.loads(booster.save_config())["learner"]["gradient_booster"]["name"] == "gblinear":
        raise UnreadableError
    if booster is not step and hasattr(step, "best_iteration"):
        # A bare booster predicts with all its trees, even after early stopping.
        booster = booster[: step.best_iteration + 1]
    saved = json.loads(booster.save_raw("json"))
    ensemble = saved["learner"]["gradient_booster"]
    # Treelite refuses a model that holds the names of its categories.
    encodings = ensemble.get("gbtree", ensemble)["model"].pop("cats", {}).get("enc", [])

    def last_below(thresholds: Array) -> Array:
        return last_single(thresholds, inclusive=False)

    def cells(column: int, listed: Indices) -> tuple[Array, Indices]:
        wholes = np.arange(listed.max(initial=0) + 2)
        return last_below(wholes), np.r_[1, ~np.isin(wholes, listed)]

    def load(library: Any) -> Any:
        return library.frontend.from_xgboost_json(json.dumps(saved), allow_unknown_field=True)

    trees = _convert(step, load, last_below, cells)
    known = {
        column: _xgboost_categories(encodings[column], own) if encodings else own
        for column, own in _categories(given).items()
    }
    inputs, table = _coded(given, known), given.table
    if sparse.issparse(table):
        # XGBoost takes what a sparse matrix leaves out as missing, and not as 0.
        is_absent, stored = np.ones(inputs.shape, dtype=bool), sparse.coo_array(table)
        is_absent[stored.row, stored.col] = False
        inputs[is_absent & ~given.moving] = np.nan
        trees = _with_missing_range(trees, given.moving, np.nextafter(0.0, -1.0), 0.0)
    if not pd.isna(code := getattr(step, "missing", None)):
        code = np.asarray(code, np.float32)
        ends = float(last_below(code)), float(last_single(code, inclusive=True))
        trees = _with_missing_range(trees, np.ones_like(given.moving), *ends)
    return fed_trees(trees, given, inputs)


def _xgboost_categories(encoding: Mapping[str, Any], own: Any) -> Any:
    if "offsets" not in encoding:
        return list(encoding["values"])
    text = bytes(value % 256 for value in encoding["values"])
    # XGBoost cuts the bytes at counts of letters, which garbles names beyond ASCII.
    names = list(map(str, own))
    has_same_lengths = np.diff(encoding["offsets"]).tolist() == list(map(len, names))
    if has_same_lengths and "".join(names).encode().startswith(text):
        return own
    return [text[slice(*ends)].decode(errors="replace") for ends in pairwise(encoding["offsets"])]


@register("lightgbm.basic.Booster")
@register("lightgbm.sklearn.LGBMRegressor", "lightgbm.sklearn.LGBMClassifier")
def _lightgbm(step: Estimator, given: StepInput) -> Form:
    booster: Any = getattr(step, "booster_", step)
    text = booster.model_to_string()
    # Treelite would read these without complaint, as ordinary trees.
    if "\nis_linear=1" in text or "\n[zero_as_missing: 1]" in text:
        raise UnreadableError

    def last_left(thresholds: Array) -> Array:
        return np.where(thresholds == -_LIGHTGBM_ZERO, np.nextafter(thresholds, -1), thresholds)

    def cells(column: int, listed: Indices) -> tuple[Array, Indices]:
        # Inputs are rounded towards zero, so category 0 starts just above -1.
        wholes = np.arange(listed.max(initial=0) + 2)
        return np.r_[-1.0, np.nextafter(wholes[1:], 0.0)], np.r_[1, ~np.isin(wholes, listed)]

    trees = _convert(
        step, lambda library: library.frontend.from_lightgbm(booster), last_left, cells
    )
    own = _categories(given)
    known = dict(zip(own, booster.pandas_categorical or own.values(), strict=False))
    return fed_trees(trees, given, _coded(given, known))


def _convert(
    step: Estimator, load: Callable[[Any], Any], last_left: Callable[[Array], Array], cells: Cells
) -> Trees:
    """Return the model that ``load`` gets from Treelite; a classifier's without its link."""
    try:
        import treelite
    except ImportError:
        warnings.warn(
            f"The exact worst case of {type(step).__name__} needs Treelite, so it is only "
            "searched for; run: pip install treelite",
            stacklevel=2,
        )
        raise UnreadableError from None
    try:
        model = load(treelite)
    except Exception:
        # Treelite reads the libraries' internals, and a newer version of one can fail it anywhere.
        raise UnreadableError from None
    header = model.get_header_accessor().get_field
    link = "identity" if hasattr(step, "classes_") else header("postprocessor")
    if link not in LINKS or model.num_tree == 0:
        raise UnreadableError
    base, members = header("base_scores").astype(np.float64), []
    # A model has several targets or several classes. -1 is a tree with a value for each.
    outputs = header("target_id" if header("num_target")[0] > 1 else "class_id")
    for index, output in enumerate(outputs.tolist()):
        field = model.get_tree_accessor(index).get_field
        left, right = field("cleft"), field("cright")
        feature = np.where(left < 0, LEAF, field("split_index"))
        children = np.column_stack([left, right, np.where(field("default_left"), left, right)])
        threshold = last_left(field("threshold").astype(np.float64))
        splits = [feature], [threshold], [children]
        for node in np.flatnonzero(field("node_type") == _CATEGORICAL).tolist():
            span = slice(*(field(f"category_list_{end}")[node] for end in ("begin", "end")))
            edges, kinds = cells(int(feature[node]), field("category_list")[span].astype(np.intp))
            order = np.array([1, 0, 2] if field("category_list_right_child")[node] else [0, 1, 2])
            _spell_out(splits, node, edges, children[node, order[kinds]])
        feature, threshold, children = map(np.concatenate, splits)
        values, leaves = np.zeros((len(feature), len(base))), np.flatnonzero(left < 0)
        if output < 0:
            starts = field("leaf_vector_begin")[leaves].astype(np.intp)
            values[leaves] = field("leaf_vector")[starts[:, None] + np.arange(len(base))]
        else:
            values[leaves, output] = field("leaf_value")[leaves]
        kept = sparse.csr_array(values) if len(base) > 1 else values
        members.append(Nodes(feature, threshold, children, kept))
    trees = Trees.of(members, base, model.num_feature, link)
    factor = float(header("sigmoid_alpha")[0]) if link == "sigmoid" else 1.0
    count = np.isin(outputs, [-1, 0]).sum() if header("average_tree_output")[0] else 1
    return replace(trees, values=trees.values * (factor / count), base=base * factor)


def _spell_out(splits: tuple[list[Any], ...], node: int, edges: Array, targets: Indices) -> None:
    """Turn a node into a binary search that sends each cell between ``edges`` to its target.

    ``splits`` holds blocks of features, thresholds and children, and gets one more of each.
    """
    changes = np.flatnonzero(targets[1:] != targets[:-1])
    size, start = 2 ** max(len(changes).bit_length(), 1), sum(map(len, splits[0]))
    thresholds, ends = np.full(size - 1, np.inf), np.full(size, targets[-1])
    thresholds[: len(changes)], ends[: len(changes)] = edges[changes], targets[changes]
    # Numbered from 1 in order, a node's children lie half its lowest set bit to either side.
    numbers = np.arange(1, size)[:, None]
    halves = (numbers & -numbers) // 2
    children = np.where(halves, start - 1 + numbers + halves * [-1, 1], np.c_[ends[:-1], ends[1:]])
    children = np.column_stack([children, np.full(size - 1, splits[2][0][node, 2])])
    added = np.full(size - 1, splits[0][0][node]), thresholds, children
    for blocks, block in zip(splits, added, strict=True):
        blocks[0][node] = block[size // 2 - 1]
        blocks.append(block)


def _with_missing_range(trees: Trees, inputs: Mask, above: float, up_to: float) -> Trees:
    """Return trees that take values in ``(above, up_to]`` as missing, on some inputs."""
    # Each node becomes three, of which the first two test for the range.
    own, is_tested = 3 * np.arange(len(trees.feature)), np.append(inputs, False)[trees.feature]
    entrance = own + 2 * ~is_tested
    left, right, missing = entrance[trees.children.T]
    children = [[own + 2, own + 1, missing], [missing, own + 2, missing], [left, right, missing]]
    placed = sparse.eye_array(3 * len(own), format="csr")[:, own + 2]
    return replace(
        trees,
        feature=trees.feature.repeat(3),
        threshold=np.column_stack(np.broadcast_arrays(above, up_to, trees.threshold)).ravel(),
        children=np.transpose(children, (2, 0, 1)).reshape(-1, 3),
        values=sparse.csr_array(placed @ trees.values),
        roots=entrance[trees.roots],
    )


def _categories(given: StepInput) -> dict[int, Any]:
    """Return the categories of each categorical column of a DataFrame, by its position."""
    dtypes = enumerate(getattr(given.table, "dtypes", ()))
    return {j: kind.categories for j, kind in dtypes if isinstance(kind, pd.CategoricalDtype)}


def _coded(given: StepInput, known: Mapping[int, Any]) -> Array:
    """Return the inputs with some columns as positions among known categories, or else NaN."""
    inputs = given.values.copy()
    for column, categories in known.items():
        cells = given.table.iloc[:, column] if hasattr(given.table, "iloc") else inputs[:, column]
        if not (index := pd.Index(categories)).is_unique:
            raise UnreadableError
        codes = index.get_indexer(np.asarray(cells))
        inputs[:, column] = np.where(codes < 0, np.nan, codes)
    return inputs


def fed_trees(trees: Trees, given: StepInput, inputs: Array | None = None) -> Form:
    """Return trees with the rows that they receive, which may hold gaps and codes."""
    if trees.n_inputs != given.n_features or given.method != "predict":
        raise UnreadableError
    return Chain(
        scaling(np.ones(trees.n_inputs)), trees, given.values if inputs is None else inputs
    )


def trees_side_by_side(parts: Sequence[Form]) -> Form:
    """Return the outputs of several tree models that receive the same rows, one after another."""
    first, cores = parts[0], []
    for part in parts:
        if not (isinstance(first, Chain) and isinstance(part, Chain)):
            raise UnreadableError
        is_alike = np.array_equal(part.inputs, first.inputs, equal_nan=True)  # type: ignore[arg-type]
        if not (isinstance(part.core, Trees) and is_alike and not part.steps):
            raise UnreadableError
        cores.append(part.core)
    assert isinstance(first, Chain)
    return replace(first, core=Trees.side_by_side(cores))


def with_link(form: Form, function: Callable[[Array], Array]) -> Form:
    """Return a tree model followed by a function, if that is one of the known links."""
    names = [name for name, link in LINKS.items() if link is function]
    core = getattr(form, "core", None)
    if not (isinstance(form, Chain) and isinstance(core, Trees)):
        raise UnreadableError
    if not names or core.link != "identity":
        raise UnreadableError
    return replace(form, core=replace(core, link=names[0]))
