"""PyTorch modules: which get a proof, that it holds, and that a module is left as it came."""

import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from overparam import Threat, TorchModel, audit
from overparam.models import Network, read_model
from overparam.models._torch import Autograd

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

X = np.random.default_rng(0).normal(size=(3, 2))
Y = np.array([-3.0, 0.0, 3.0])
THREAT = Threat(radius=0.4)
STEPS = np.array([*itertools.product(np.linspace(-0.4, 0.4, 41), repeat=2)])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    torch.set_num_threads(1)


class Net(nn.Module):
    """A user's own class, whose forward pass is ``function(self, x)``."""

    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(2, 8), nn.Linear(8, 8), nn.Linear(8, 1)
        self.register_buffer("mean", torch.tensor([0.5, -1.0]))
        self.function = function

    def forward(self, x):
        return self.function(self, x)


def batch_norm(width, **settings):
    layer = nn.BatchNorm1d(width, **settings)
    for each in (layer.weight, layer.bias, layer.running_mean):
        if each is not None:
            nn.init.normal_(each)
    if layer.running_var is not None:
        nn.init.uniform_(layer.running_var, 0.3, 3)
    return layer


def mlp(*middle, outputs=1):
    return nn.Sequential(nn.Linear(2, 8), *middle, nn.Linear(8, outputs))


def residual_in_place(net, x):
    hidden = net.a(x).relu_()
    out = net.b(hidden).tanh()
    out += hidden
    return net.c(out).view(len(x))


def hooked(hook):
    module = mlp(nn.ReLU())
    module[0].register_forward_hook(lambda layer, given, output: hook(output))
    return module


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x) - 1


PROVEN = {
    "linear": lambda: nn.Linear(2, 1, bias=False),
    "nested": lambda: mlp(
        nn.Sequential(batch_norm(8), nn.ReLU(inplace=True), nn.Dropout(0.5)),
        nn.Sequential(nn.Linear(8, 8), nn.Tanh(), batch_norm(8, affine=False), nn.Identity()),
    ),
    "others": lambda: nn.Sequential(
        nn.Flatten(), mlp(nn.LeakyReLU(0.2), nn.PReLU(8), nn.Sigmoid()), nn.Tanh(), nn.Flatten(0)
    ),
    "functions": lambda: Net(
        lambda net, x: net.c(
            F.dropout(torch.tanh(net.b(F.relu(net.a(x.view(x.size(0), -1))))), 0.3, net.training)
        ).squeeze()
    ),
    "scaling": lambda: Net(lambda net, x: 1 - 3 * -net.c(net.a((x - net.mean) / 2).relu())[:, 0]),
    "residual": lambda: Net(residual_in_place),
    "concatenation": lambda: Net(
        lambda net, x: net.c(torch.cat([net.a(x).relu()[:, 2:], x], dim=1) @ net.b.weight.T).exp()
    ),
    "weight norm": lambda: mlp(nn.ReLU(), nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))),
    "linear hook": lambda: hooked(lambda output: 3 * output),
    "linear subclass": lambda: mlp(nn.ReLU(), Doubled(8, 8), nn.ReLU()),
}


def spike(x):
    """Nothing, except in a corner of the threat around the first row."""
    return 5 * (x > x.new_tensor(X[0] + 0.39)).all(dim=1, keepdim=True)


def caught(net, x):
    try:
        extra = spike(x)
    except Exception:
        extra = 0
    return net.c(net.a(x).relu()) + extra


def changed_through_a_view(net, x):
    hidden = net.a(x)
    hidden[:, :4].relu_()
    return net.c(hidden)


class Spiked(nn.ReLU):
    def forward(self, x):
        return x.relu() + 1e-9 * x.sin()


def patched():
    module = mlp(nn.ReLU())
    module[1].forward = torch.sin
    return module


def scripted():
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(mlp(nn.ReLU()))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(1, 1, batch_first=True)

    def forward(self, x):
        return self.cell(x[..., None])[0][:, -1]


UNPROVEN = {
    "gelu": lambda: mlp(nn.GELU(), nn.LayerNorm(8)),
    "product": lambda: Net(lambda net, x: net.c(net.a(x) * net.a(x))),
    "hook": lambda: hooked(lambda output: output.clamp(max=50)),
    "subclass": lambda: mlp(Spiked()),
    "patched": patched,
    "branch": lambda: Net(lambda net, x: net.c(net.a(x).relu()) * (2 if x.max() > 1e9 else 1)),
    "caught": lambda: Net(caught),
    "view": lambda: Net(changed_through_a_view),
    "batch size": lambda: Net(lambda net, x: net.c(net.a(x).relu()) + 1e-9 * len(x)),
    "scripted": scripted,
    "recurrent": Recurrent,
}


def on_grid(module, dtype=torch.float32):
    with torch.no_grad():
        points = torch.tensor((X[:, None] + STEPS).reshape(-1, 2), dtype=dtype)
        return module.eval()(points).double().numpy().reshape(len(X), -1)


def worst_on(grid):
    return np.mean(np.abs(grid - Y[:, None]).max(axis=1) ** 2)


@pytest.mark.parametrize("name", PROVEN)
def test_readable_modules_get_a_tight_bracket(name):
    module = PROVEN[name]()
    result, grid = audit(module, X, Y, THREAT), on_grid(module)
    assert result.method == "bracket"
    assert (result.interval.lower_bound <= grid.min(axis=1)).all()
    assert (grid.max(axis=1) <= result.interval.upper_bound).all()
    assert result.adversarial_risk == pytest.approx(worst_on(grid), rel=1e-3)
    assert result.adversarial_risk_upper == pytest.approx(worst_on(grid), rel=1e-3)


@pytest.mark.parametrize("name", UNPROVEN)
def test_other_modules_get_an_attack_by_autograd_and_no_proof(name):
    module = UNPROVEN[name]()
    assert isinstance(read_model(module, X, THREAT).form, Autograd)
    result = audit(module, X, Y, THREAT)
    assert (result.method, result.adversarial_risk_upper) == ("search", np.inf)
    if name != "caught":
        assert result.adversarial_risk == pytest.approx(worst_on(on_grid(module)), rel=2e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: mlp(batch_norm(8, track_running_stats=False), nn.ReLU()),
        lambda: Net(lambda net, x: net.c(F.dropout(net.a(x), 1e-12))),
        lambda: Net(lambda net, x: net.c(net.a(x).relu()) + 1e-9 * x[:1, :1]),
        lambda: Net(lambda net, x: torch.tensor(np.sin(x.detach().numpy()).sum(axis=1))),
        lambda: Net(lambda net, x: net.c(net.a(x.detach()).relu())),
    ],
    ids=["batch statistics", "random", "mixed rows", "numpy", "detached"],
)
def test_modules_without_a_gradient_for_each_row_are_still_attacked(make):
    result = audit(make(), X, Y, THREAT)
    assert result.adversarial_risk_upper == np.inf
    assert result.adversarial_risk > result.risk


@pytest.mark.parametrize("activation", [nn.ReLU, nn.GELU])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_module_keeps_its_dtype(dtype, activation):
    module, seen = mlp(activation()).to(dtype), set()
    module.register_forward_pre_hook(lambda _, given: seen.add(given[0].dtype))
    result, grid = audit(module, X, Y, THREAT), on_grid(module, dtype)
    assert seen == {dtype}
    assert isinstance(read_model(module, X).form, Network if activation is nn.ReLU else Autograd)
    assert np.isfinite(result.adversarial_risk_upper) == (activation is nn.ReLU)
    assert (result.interval.lower_bound <= grid.min(axis=1)).all()
    assert (grid.max(axis=1) <= result.interval.upper_bound).all()
    slack = max(1e-3, torch.finfo(dtype).eps)
    assert result.adversarial_risk == pytest.approx(worst_on(grid), rel=slack)


def test_bounds_allow_for_rounding_that_exceeds_the_threat():
    norm = nn.BatchNorm1d(2)
    norm.running_mean += 1000
    module, rows = nn.Sequential(norm, mlp(nn.Tanh())).eval(), X + 1000
    interval = audit(module, rows, Y, Threat(radius=4e-5)).interval
    points = torch.tensor(rows[:, None] + STEPS * 1e-4, dtype=torch.float32)
    grid = module(points.reshape(-1, 2)).detach().numpy().reshape(3, -1)
    assert (interval.lower_bound <= grid.min(axis=1)).all()
    assert (grid.max(axis=1) <= interval.upper_bound).all()


def test_shortened_products_widen_the_bracket():
    module = mlp(nn.ReLU())
    usual = audit(module, X, Y, THREAT).adversarial_risk_upper
    torch.set_float32_matmul_precision("high")
    try:
        assert audit(module, X, Y, THREAT).adversarial_risk_upper > usual + 1e-3
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_module_stays_on_its_device():
    """The lazy device is the only other one that computes on a machine without a GPU."""
    pytest.importorskip("torch._lazy.ts_backend").init()
    for activation in (nn.ReLU, nn.GELU):
        module = nn.Sequential(mlp(batch_norm(8), activation()), nn.Flatten(0))
        expected = audit(module, X, Y, THREAT)
        result = audit(module.to("lazy"), torch.tensor(X).to("lazy"), Y, THREAT)
        assert {each.device.type for each in module.state_dict().values()} == {"lazy"}
        assert result.adversarial_risk == pytest.approx(expected.adversarial_risk)
        assert result.adversarial_risk_upper == pytest.approx(expected.adversarial_risk_upper)


class Stubborn(nn.Module):
    """It counts its calls, keeps dropout on, freezes a layer when told to train, and may fail."""

    def __init__(self, activation, last_call):
        super().__init__()
        self.body = mlp(batch_norm(8), activation, nn.Dropout(0.5), batch_norm(8))
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("rebound", torch.zeros(()))
        self.calls, self.last_call = itertools.count(), last_call

    def train(self, mode=True):
        super().train(mode)
        self.body[3].train()
        self.body[0].bias.requires_grad_(False)
        return self

    def forward(self, x):
        assert not any(part.training for part in self.modules())
        self.count += 1
        self.rebound = self.rebound + 1
        if next(self.calls) == self.last_call:
            raise KeyboardInterrupt
        return self.body(x)


@pytest.mark.parametrize("last_call", [None, 0, 2, 9])
@pytest.mark.parametrize("activation", [nn.ReLU, nn.SiLU])
def test_a_module_is_left_as_it_came(activation, last_call):
    module = Stubborn(activation(), last_call)
    module.body[4].eval()
    module.body[0].weight.requires_grad_(False)
    module.body[5].weight.grad = torch.ones(1, 8)

    def state():
        flags = [part.training for part in module.modules()], sorted(vars(module))
        parameters = [(each.requires_grad, str(each.grad)) for each in module.parameters()]
        values = {name: each.tolist() for name, each in module.state_dict().items()}
        return flags, parameters, values, torch.is_grad_enabled(), torch.get_rng_state().tolist()

    before = state()
    if last_call is None:
        audit(module, X, Y, THREAT)
    else:
        with pytest.raises(KeyboardInterrupt):
            audit(module, X, Y, THREAT)
    assert state() == before


@pytest.mark.parametrize("activation", [nn.ReLU, nn.GELU])
def test_tensors_batches_and_the_callers_context_change_nothing(activation):
    module, sizes = mlp(activation()).double(), []
    expected = audit(module, X, Y, THREAT)
    tensors = torch.tensor(X, requires_grad=True), torch.tensor(Y, dtype=torch.bfloat16)
    results = [audit(module, pd.DataFrame(X), Y, THREAT), pickle.loads(pickle.dumps(expected))]
    for context in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        with context:
            results.append(audit(module, *tensors, THREAT))
            assert isinstance(read_model(module, X).form, Network | Autograd)
    module.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    results.append(audit(TorchModel(module, batch_size=50), X, Y, THREAT))
    assert max(sizes) == 50
    for result in results:
        assert result.adversarial_risk == pytest.approx(expected.adversarial_risk, rel=1e-9)
        assert result.adversarial_risk_upper == pytest.approx(expected.adversarial_risk_upper)
    np.testing.assert_allclose(Threat.relative(tensors[0]).scale, X.std(axis=0))


@pytest.mark.parametrize("activation", [nn.ReLU, nn.GELU])
def test_scalers_of_inputs_and_targets(activation):
    module = mlp(activation(), outputs=2)
    raw, y = X * [100, 0.01] + [1e4, 1], np.column_stack([Y * 50 + 300, -Y])
    inputs, targets = StandardScaler().fit(raw), StandardScaler().fit(y)
    threat = Threat.relative(raw, radius=0.4)
    plain = audit(module, inputs.transform(raw), targets.transform(y), THREAT).interval
    piped = audit(make_pipeline(inputs, module), raw, targets.transform(y), threat).interval
    np.testing.assert_allclose(piped.highest, plain.highest, rtol=1e-4)
    for model in (
        make_pipeline(inputs, TorchModel(module, target_scaler=targets)),
        TransformedTargetRegressor(
            make_pipeline(StandardScaler(), TorchModel(module)), transformer=StandardScaler()
        ).fit(raw, y),
    ):
        result = audit(model, raw, y, threat)
        assert isinstance(read_model(model, raw).core[1], Network | Autograd)
        expected = plain.highest * targets.scale_ + targets.mean_
        np.testing.assert_allclose(result.interval.highest, expected, rtol=1e-4)
        assert (result.method == "bracket") == (activation is nn.ReLU)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.GELU])
def test_logits_give_an_error_rate(activation):
    module = nn.Sequential(mlp(activation(), outputs=3), nn.BatchNorm1d(3, momentum=1))
    rows = torch.randn(30, 2)
    labels = module(rows).argmax(dim=1)
    model = make_pipeline(StandardScaler(with_mean=False, with_std=False).fit(X), module)
    result = audit(model, rows, labels, THREAT, task="classify")
    grid = module.eval()((rows[:, None] + torch.tensor(STEPS).float()).reshape(-1, 2))
    wrong = (grid.argmax(dim=1).reshape(30, -1) != labels[:, None]).any(dim=1)
    assert 0 < result.adversarial_risk == wrong.double().mean() < 1
    assert result.exact == (activation is nn.ReLU)


def test_a_target_scaler_that_is_not_affine_leaves_a_search():
    scaler = QuantileTransformer(n_quantiles=3).fit(Y[:, None])
    result = audit(TorchModel(mlp(nn.ReLU(), nn.Sigmoid()), scaler), X, Y, THREAT)
    assert result.adversarial_risk_upper == np.inf


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: nn.Linear(5, 1), r"fails on a torch.float32 tensor of shape \(3, 2\)"),
        (lambda: nn.GRU(2, 1), "returns a tuple for 3 rows"),
        (lambda: Net(lambda net, x: x.T), r"returns a Tensor of shape \(2, 3\) for 3 rows"),
        (lambda: TorchModel(np.sum), "takes a torch.nn.Module"),
        (lambda: TorchModel(nn.Linear(2, 1), batch_size=0), "batch_size=0 is not valid"),
    ],
)
def test_errors_name_their_cause(model, message):
    with pytest.raises(ValueError, match=message):
        audit(model(), X, Y, THREAT)
