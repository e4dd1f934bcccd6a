import pytest

import overparam as op


@pytest.mark.parametrize("source", [op.Isotropic(), op.TwoClasses(op.Isotropic())])
def test_an_exact_risk_refuses_bounds_that_it_cannot_follow(source):
    model, threat = source.model(2, seed=0), op.Threat(radius=0.5, lower=0)
    with pytest.raises(ValueError, match="unbounded"):
        model.adversarial_risk([1.0, -1.0], threat)
    assert model.adversarial_risk([1.0, -1.0], threat.unbounded) > model.risk([1.0, -1.0])
