"""Classes that follow one another in time, against classes that were sorted."""

import numpy as np
import pytest

from overparam.splits import Dependence


@pytest.mark.parametrize("seed", range(5))
def test_a_drift_through_the_classes_is_serial_and_a_sorting_is_not(seed):
    rng, classes = np.random.default_rng(seed), np.repeat([0, 1, 2], 14)
    noise = rng.normal(size=(42, 6))
    drifting = noise + np.linspace(0, 8, 42)[:, None]
    assert Dependence(drifting, classes, stratify=True).reach > 0
    distinct = noise + rng.normal(size=(42, 1)) + 3 * classes[:, None]
    for order in (np.arange(42), np.lexsort((distinct[:, 0], classes))):
        assert Dependence(distinct[order], classes, stratify=True).reach == 0
