"""What the Gaussian sources share."""

import math
import numbers
from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, TypeAlias

import numpy as np

from overparam._digest import digest
from overparam._memory import require_memory
from overparam._typing import Array, MatrixLike, Seed
from overparam._validation import check_choice, check_count, check_number
from overparam.covariance import Covariance, Diagonal, as_covariance
from overparam.sources._base import Size, Source
from overparam.sources._gaussian_draw import GaussianDraw, Recipe
from overparam.sources._gaussian_model import GaussianModel, leading_threat
from overparam.sources._normal_columns import NormalColumns
from overparam.sources._population import Population, expand
from overparam.sources._seeds import Stream, as_seed, generator
from overparam.threat import Threat

SCALINGS = ("none", "sqrtlog", "sqrt")
COEFS = ("gaussian", "constant")

TestCovariance: TypeAlias = "Covariance | GaussianSource | float | None"


@dataclass(frozen=True, kw_only=True)
class GaussianSource(Source):
    """A Gaussian linear model at every size, whose risks are exact.

    The private hooks describe the features before scaling.
    """

    scaling: str = "none"
    test_covariance: TestCovariance = field(default=None, repr=False)

    fit_intercept = False

    def __post_init__(self) -> None:
        check_choice(self.scaling, "scaling", SCALINGS)
        self._set(test_covariance=_as_test_covariance(self.test_covariance))

    def model(self, n_features: int, seed: Seed = None) -> GaussianModel:
        """Draw the true model at one size: its covariance, coefficients and noise."""
        n_features, seed = self._checked_size(n_features), as_seed(seed)
        require_vectors(n_features)
        model = self._model(n_features, seed)
        if self.test_covariance is not None:
            model = replace(model, test=self._test_model(n_features, seed))
        return model.scaled(self.divisor(n_features))

    def sample(self, n_samples: int, n_features: int, seed: Seed = None) -> tuple[Array, Array]:
        """Return ``X`` and ``y`` from ``model(n_features, seed)``.

        Another seed may draw other true coefficients. For training and test sets from one
        model, call `model` once and sample from it twice.
        """
        seed = as_seed(seed)
        return self.model(n_features, seed).sample(n_samples, seed)

    def shifted(self, test_covariance: MatrixLike) -> Self:
        """Return the source with the same training data, tested under another covariance.

        Parameters
        ----------
        test_covariance : matrix, vector of variances, number or Gaussian source
            The covariance of the test features, before scaling. Each size uses the leading block
            of a matrix or vector. A number is that multiple of the identity, and a source gives
            its own covariance at each size.
        """
        source = copy(self)
        source._set(test_covariance=_as_test_covariance(test_covariance))
        return source

    def population(self, n_features: int) -> Population:
        """Return the distribution of the true models at one size."""
        n_features = self._checked_size(n_features)
        population = self._population(n_features)
        if self.test_covariance is not None:
            require_vectors(n_features)
            population = replace(population, test=self._shift(self._mean_truth(population)))
        return population.scaled(self.divisor(n_features))

    def spectrum(self, n_features: int) -> Array:
        """Return the eigenvalues of the covariance at one size, largest first."""
        require_vectors(n_features := self._checked_size(n_features))
        return self._spectrum(n_features) / self.divisor(n_features) ** 2

    def divisor(self, n_features: int) -> float:
        """Return the number that scaling divides the features by."""
        if self.scaling == "none" or n_features == 1:
            return 1.0
        return math.sqrt(n_features if self.scaling == "sqrt" else math.log(n_features))

    def prepare(self, threat: Threat, n_features: int) -> Threat:
        return leading_threat(threat, self._checked_size(n_features))

    def draw(self, sizes: Sequence[Size], seed: np.random.SeedSequence) -> GaussianDraw:
        self._checked_size(sizes[-1].n_features)
        recipe = self._recipe(sizes, seed)
        if self.test_covariance is not None:
            recipe = replace(
                recipe,
                residual_variance=lambda b: self._test_model(len(b), seed).residual_variance(b),
            )
        return GaussianDraw(sizes, recipe, self.divisor)

    def describe(self) -> dict[str, Any]:
        settings = {item.name: getattr(self, item.name) for item in fields(self) if item.init}
        return {"kind": type(self).__name__} | {
            name: _described(value) for name, value in settings.items() if value is not None
        }

    def working_memory(self, largest: Size) -> float:
        return NormalColumns.memory(largest) + 32.0 * largest.n_features

    @abstractmethod
    def _model(self, n_features: int, seed: np.random.SeedSequence) -> GaussianModel:
        """Return the true model that `_recipe` follows under the same seed."""

    @abstractmethod
    def _population(self, n_features: int) -> Population: ...

    @abstractmethod
    def _recipe(self, sizes: Sequence[Size], seed: np.random.SeedSequence) -> Recipe: ...

    def _covariance(self, n_features: int) -> Covariance:
        """Return the covariance of at least ``n_features`` features, where no seed changes it."""
        raise ValueError(
            f"{self!r} draws its covariance at random, so it cannot be a test covariance; "
            "use source.model(n_features, seed).covariance."
        )

    def _spectrum(self, n_features: int) -> Array:
        return self._population(n_features).covariance.spectrum()

    def _truth(self, n_features: int, seed: np.random.SeedSequence) -> GaussianModel:
        """Return the model of all the features that the target depends on."""
        return self._model(n_features, seed)

    def _mean_truth(self, population: Population) -> GaussianModel:
        """Return `_truth` with only the fixed part of its coefficients."""
        coef = expand(population.coef, population.runs)
        return GaussianModel(population.covariance, coef, population.noise_variance)

    def _test_model(self, n_features: int, seed: np.random.SeedSequence) -> GaussianModel:
        return self._shift(self._truth(n_features, seed))

    def _shift(self, truth: GaussianModel) -> GaussianModel:
        test, needed = self.test_covariance, len(truth.coef)
        if isinstance(test, GaussianSource):
            test = test._covariance(needed)
        elif isinstance(test, float):
            test = Diagonal.constant(test, needed)
        assert isinstance(test, Covariance)
        _require_coverage(test, needed)
        return replace(truth, covariance=test)

    def _checked_size(self, n_features: int) -> int:
        n_features = check_count(n_features, "n_features")
        if self.max_features is not None and n_features > self.max_features:
            raise ValueError(
                f"n_features={n_features} but the covariance has {self.max_features} features; "
                "use at most that many."
            )
        if isinstance(self.test_covariance, Covariance):
            _require_coverage(self.test_covariance, self.max_features or n_features)
        return n_features

    def _set(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _check_numbers(self, *names: str) -> None:
        self._set(**{name: check_number(getattr(self, name), name) for name in names})


def require_vectors(n_features: int) -> None:
    """Refuse a size at which a handful of vectors do not fit in memory."""
    require_memory(80.0 * n_features, f"A model of {n_features:,} features", "use fewer features")


def coef_pattern(kind: str, length: int, seed: np.random.SeedSequence) -> Array:
    """Return entries of mean square 1. A shorter pattern is a prefix of a longer one."""
    if kind == "constant":
        return np.ones(length)
    return generator(seed, Stream.COEF).standard_normal(length)


def _as_test_covariance(value: MatrixLike) -> TestCovariance:
    if value is None:
        return None
    if isinstance(value, GaussianSource):
        value._covariance(1)
        return value
    if isinstance(value, numbers.Real):
        return check_number(value, "test_covariance")
    return as_covariance(value, "test_covariance")


def _require_coverage(test_covariance: Covariance, needed: int) -> None:
    if test_covariance.n_features < needed:
        raise ValueError(
            f"test_covariance covers {test_covariance.n_features} features but the target "
            f"depends on {needed}; give it a row and a column for each."
        )


def _described(value: Any) -> Any:
    if isinstance(value, GaussianSource):
        return value.describe()
    if isinstance(value, Diagonal):
        value = np.array(value.diagonal())
    elif isinstance(value, Covariance):
        # One generic product identifies the matrix. Its last bits depend on the machine.
        mantissas, exponents = np.frexp(value.apply(np.cos(np.arange(value.n_features))))
        value = np.ldexp(mantissas.round(6), exponents)
    if isinstance(value, np.ndarray):
        return {"shape": list(value.shape), "digest": digest(value)}
    return value
