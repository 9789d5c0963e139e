"""Whatever a trainer does to an optimizer, it does to PyTorch's too, and the two must agree."""

import copy
import inspect
import io
import pickle

import gradstep.torch
import pytest
import torch
from runs import NAMES, assert_alike, pair, parameters, params_of, set_gradients, train

every_class = pytest.mark.parametrize("name", NAMES)


def both(optimizers, steps):
    for optimizer in optimizers:
        train(optimizer, steps)
    assert_alike(*optimizers)


@every_class
def test_arguments_defaults_results_and_state_are_pytorchs(name, device):
    ours, theirs = optimizers = pair(name, device)
    own = list(inspect.signature(type(theirs)).parameters.values())
    assert list(inspect.signature(type(ours)).parameters.values())[: len(own)] == own
    for step in range(8):
        both(optimizers, [step])
    mine, reference = ours.state_dict(), theirs.state_dict()
    assert mine["param_groups"] == reference["param_groups"]
    torch.testing.assert_close(
        mine["state"],
        reference["state"],
        rtol=1e-6,
        atol=1e-9,
        check_dtype=False,
        check_device=False,
    )


@every_class
def test_state_moves_both_ways_through_a_file(name, device):
    optimizers = pair(name, device)
    both(optimizers, range(3))
    files = [io.BytesIO(), io.BytesIO()]
    for optimizer, file in zip(optimizers, files, strict=True):
        torch.save(optimizer.state_dict(), file)
        file.seek(0)
    fresh = [type(each)(params_of(each), lr=1.0) for each in optimizers]
    for optimizer, file in zip(fresh, reversed(files), strict=True):
        optimizer.load_state_dict(torch.load(file, weights_only=True))
    both(fresh, range(3, 7))

    unbroken = pair(name, device)[1]
    train(unbroken, range(7))
    assert_alike(fresh[0], unbroken)


@every_class
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_its_own_way(name, duplicate):
    ours, theirs = optimizers = pair(name)
    both(optimizers, range(3))
    twin = duplicate(ours)
    train(twin, range(3, 6))
    assert_alike(ours, theirs)
    both(optimizers, range(3, 6))
    assert_alike(twin, ours, 1e-12)


@every_class
def test_parameters_may_move_trade_places_and_change_their_layout(name, device):
    optimizers = pair(name, device)
    for step in range(8):
        for index, param in enumerate(params_of(optimizers[0])):
            param.data = param.data.contiguous() if step == 3 + index else param.data.clone()
        both(optimizers, [step])

    rows = [torch.ones(2, 2, 3, device=device, dtype=torch.float64) for _ in optimizers]
    optimizers = [
        type(each)([row.detach().requires_grad_() for row in matrix])
        for each, matrix in zip(optimizers, rows, strict=True)
    ]
    both(optimizers, range(2))
    a, b = params_of(optimizers[0])
    rows[0].copy_(rows[0].flip(0))
    a.data, b.data = b.data, a.data
    both(optimizers, range(2, 4))


def test_a_parameter_may_change_its_type_or_device(device):
    ours, theirs = pair("AdamW")
    both([ours, theirs], range(3))
    for param in params_of(ours):
        param.grad = None
        param.data = param.data.to(device, torch.float32)
    train(ours, range(3, 6))
    train(theirs, range(3, 6))
    torch.testing.assert_close(
        [p.cpu().double() for p in params_of(ours)], params_of(theirs), rtol=0, atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "edits"),
    [
        (
            "SGD",
            [{"momentum": 0}, {"momentum": 0.5}, {"maximize": True}, {"lr": torch.tensor(0.25)}],
        ),
        ("Adam", [{"amsgrad": False}, {"weight_decay": 0.1}, {"decoupled_weight_decay": True}]),
        ("RMSprop", [{"centered": False}, {"momentum": 0}, {"momentum": 0.9}]),
    ],
)
def test_edits_to_groups_count(name, edits):
    optimizers = pair(name)
    for step, edit in enumerate([{}, *edits]):
        for optimizer in optimizers:
            optimizer.param_groups[0].update(edit)
        both(optimizers, [2 * step, 2 * step + 1])


@pytest.mark.parametrize("general", [False, True])
def test_a_momentum_raised_from_0_starts_undampened(general):
    optimizers = pair("SGD", momentum=0)
    if general:
        optimizers[0] = gradstep.torch.Optimizer(parameters(), "sgd", lr=0.01, dampening=0.1)
    both(optimizers, range(2))
    assert general or not optimizers[0].state
    for optimizer in optimizers:
        optimizer.param_groups[0]["momentum"] = 0.5
    both(optimizers, range(2, 5))


def test_groups_may_be_added_dropped_and_rearranged():
    optimizers = pair("AdamW")
    for step, change in enumerate(
        [
            lambda each: None,
            lambda each: each.add_param_group({"params": parameters(), "lr": 0.1, "name": "new"}),
            lambda each: each.param_groups[1]["params"].append(
                each.param_groups[0]["params"].pop(0)
            ),
            lambda each: each.param_groups.reverse(),
            lambda each: each.param_groups.pop(0),
        ]
    ):
        for optimizer in optimizers:
            change(optimizer)
        both(optimizers, [2 * step, 2 * step + 1])


@pytest.mark.parametrize(
    "edit",
    [
        lambda each, param: each.state[param]["exp_avg"].mul_(3),
        lambda each, param: each.state[param]["step"].fill_(100),
        lambda each, param: each.state[param].update(exp_avg=torch.ones_like(param)),
        lambda each, param: each.state.pop(param),
        lambda each, param: each.state.clear(),
    ],
)
def test_edits_to_state_count(edit):
    optimizers = pair("Adam")
    both(optimizers, range(3))
    for optimizer in optimizers:
        optimizer.state[params_of(optimizer)[0]]["mine"] = "kept"
        edit(optimizer, params_of(optimizer)[3])
    both(optimizers, range(3, 6))
    assert len({each.state[params_of(each)[0]].get("mine") for each in optimizers}) == 1


@pytest.mark.parametrize(
    "edit",
    [
        lambda state, entries: state.clear(),
        lambda state, entries: entries["step"].fill_(50),
        lambda state, entries: entries.update({key: 2 * entries[key] for key in entries}),
    ],
)
def test_edits_through_a_kept_reference_count(edit):
    optimizers = pair("Adam")
    both(optimizers, [0])
    kept = [(each.state, each.state[params_of(each)[0]]) for each in optimizers]
    both(optimizers, [1])
    for state, entries in kept:
        edit(state, entries)
    both(optimizers, range(2, 4))


def transposed(tensor):
    return tensor.t().contiguous().t()


@pytest.mark.parametrize(
    "change",
    [
        lambda each, a, b, idle: None,
        lambda each, a, b, idle: setattr(a, "grad", None),
        lambda each, a, b, idle: setattr(a, "grad", b.grad),
        lambda each, a, b, idle: setattr(a, "grad", transposed(a.grad)),
        lambda each, a, b, idle: setattr(a, "grad", a.grad.to_sparse()),
        lambda each, a, b, idle: setattr(idle, "grad", a.grad.clone()),
        lambda each, a, b, idle: setattr(a, "data", a.data + 1),
        lambda each, a, b, idle: setattr(a, "data", a.data.t()),
        lambda each, a, b, idle: each.param_groups[0].update(lr=0.5),
        lambda each, a, b, idle: each.param_groups[0]["params"].pop(0),
        lambda each, a, b, idle: each.kept[a]["step"].fill_(9),
        lambda each, a, b, idle: each.kept[a].update(sum=torch.ones_like(a)),
    ],
)
@pytest.mark.parametrize("before_2_10", [False, True])
def test_any_change_is_seen_in_a_run_of_like_steps(change, before_2_10, monkeypatch):
    if before_2_10:
        monkeypatch.setattr("gradstep.torch._survey._in_c", lambda: None)
    optimizers = [
        module.Adagrad([torch.ones(3, 3, dtype=torch.float64).triu() for _ in range(3)], 0.1, 0.1)
        for module in (gradstep.torch, torch.optim)
    ]
    for optimizer in optimizers:
        optimizer.kept = optimizer.state
        params = params_of(optimizer)
        for step in range(6):
            torch.manual_seed(step)
            for param in params[:2]:
                param.grad = torch.randn(3, 3, dtype=torch.float64)
            if step == 3:
                change(optimizer, *params)
            optimizer.step()
        optimizer.param_groups[0]["params"] = params
    assert_alike(*optimizers)


def test_a_parameter_may_start_at_any_byte():
    memory = bytearray(17)
    value = torch.frombuffer(memory, dtype=torch.float32, offset=1).requires_grad_()
    value.grad = torch.ones(4)
    gradstep.torch.SGD([value], lr=2).step()
    assert memory[1:] == torch.full((4,), -2.0).numpy().tobytes()


def test_an_idle_parameter_may_give_up_its_memory():
    ours, theirs = optimizers = pair("Adam")
    both(optimizers, range(4))
    param = params_of(ours)[0]
    values = param.detach().clone()
    param.untyped_storage().resize_(0)
    for optimizer in optimizers:
        train(optimizer, [4])  # in which it has no gradient
    param.data = values
    both([ours, theirs], range(5, 7))


def test_a_dense_gradient_after_a_sparse_one_decays_every_row():
    optimizers = pair("SGD", momentum=0)
    for optimizer in optimizers:
        param = params_of(optimizer)[0]
        param.grad = torch.ones_like(param).to_sparse(1)
        optimizer.step()
        optimizer.param_groups[0]["weight_decay"] = 0.5
        param.grad = torch._neg_view(torch.eye(5, 4, dtype=param.dtype))
        optimizer.step()
        optimizer.step()
    assert_alike(*optimizers)


def test_schedulers_closures_and_hooks_work():
    def run(optimizer):
        events = []
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9)
        optimizer.register_step_pre_hook(lambda *_: events.append("before"))
        optimizer.register_step_post_hook(lambda *_: events.append("after"))
        optimizer.register_load_state_dict_pre_hook(
            lambda _, saved: events.append(len(saved["state"]))
        )
        optimizer.register_load_state_dict_post_hook(lambda each: events.append(len(each.state)))

        def closure():
            optimizer.zero_grad()
            loss = sum(param.cos().sum() for param in params_of(optimizer))
            loss.backward()
            return loss

        for _ in range(8):
            with torch.no_grad():
                events.append(round(optimizer.step(closure).item(), 6))
            schedule.step()
            optimizer.load_state_dict(optimizer.state_dict())
        return events

    ours, theirs = pair("AdamW")
    assert run(ours) == run(theirs)
    assert_alike(ours, theirs)


@pytest.mark.parametrize("fused", [None, True])
def test_a_grad_scaler_unscales_and_skips(fused, device):
    def run(module):
        params = [
            param.detach().contiguous().requires_grad_()
            for param in parameters("", device, torch.float32)
        ]
        optimizer = module.Adam(params, lr=0.1, eps=1.0, fused=fused)
        scaler = torch.amp.GradScaler(device, growth_interval=2)
        for step in range(6):
            optimizer.zero_grad()
            loss = sum(param.sin().sum() for param in params) * (torch.inf if step == 2 else 1)
            scaler.scale(loss).backward()
            if step == 4:
                scaler.unscale_(optimizer)
            scaler.step(optimizer)
            scaler.update()
        return params, scaler.get_scale(), optimizer.state[params[0]]["step"].item()

    torch.testing.assert_close(run(gradstep.torch), run(torch.optim))


@pytest.mark.parametrize(
    ("name", "settings"), [("SGD", {"momentum": 0}), ("SGD", {}), ("Adagrad", {})]
)
def test_sparse_gradients_may_come_and_go(name, settings, device):
    optimizers = pair(name, device, foreach=False, **settings)
    for step in range(9):
        for optimizer in optimizers:
            set_gradients(params_of(optimizer), step)
            for param in params_of(optimizer)[:5]:
                if param.grad is not None and (step < 7 or optimizer.defaults.get("momentum")):
                    grad = param.grad * (param.grad > 0)
                    grad[0] = 0
                    param.grad = grad.to_sparse(1) + grad.to_sparse(1)
            optimizer.step()
        assert_alike(*optimizers)


def test_two_parameters_may_share_a_gradient_and_autograd_hears_of_a_step():
    a, b, idle = params = [torch.ones(3, requires_grad=True) for _ in range(3)]
    stale = a.square().sum()
    a.grad = b.grad = torch.full((3,), 2.0)
    gradstep.torch.SGD(params, lr=0.25).step()
    assert a.tolist() == b.tolist() == [0.5] * 3
    assert idle._version == 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_what_cannot_be_supported_is_refused_by_name():
    with pytest.raises(gradstep.Error, match="differentiable"):
        gradstep.torch.Adam(parameters(), differentiable=True)
    with pytest.raises(gradstep.Error, match="state_storage"):
        gradstep.torch.Adam(parameters(), state_storage="4-bit")

    ours, _ = optimizers = pair("Adam")
    both(optimizers, range(2))
    with pytest.raises(gradstep.Error, match="beta1"):
        ours.add_param_group({"params": parameters(), "betas": (1.5, 0.9)})
    ours.param_groups[0]["differentiable"] = True
    with pytest.raises(gradstep.Error, match="differentiable"):
        ours.step()
    ours.param_groups[0]["differentiable"] = False
    first = params_of(ours)[0]
    kept = ours.state[first]["exp_avg"]
    ours.state[first]["exp_avg"] = kept.t()
    with pytest.raises(gradstep.Error, match="does not fit"):
        ours.step()
    ours.state[first]["exp_avg"] = kept
    both(optimizers, range(2, 4))

    view = torch.ones(2, dtype=torch.complex64).conj()
    view.grad = torch.ones_like(view)
    with pytest.raises(gradstep.Error, match="conjugated"):
        gradstep.torch.SGD([view]).step()

    meta = torch.ones(2, device="meta", requires_grad=True)
    meta.grad = torch.ones_like(meta)
    with pytest.raises(gradstep.Error, match="meta"):
        gradstep.torch.SGD([meta]).step()


def test_a_step_goes_on_the_current_stream(device):
    if device == "cpu":
        pytest.skip("it has no streams")
    value = torch.zeros(4096, 4096, device=device, requires_grad=True)
    value.grad = torch.zeros_like(value)
    optimizer = gradstep.torch.SGD([value], lr=1)
    optimizer.step()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(200):  # a step elsewhere would overtake these
            value.grad += 1
        optimizer.step()
        assert (value == -200).all()
