"""State is ordinary tensors, and what is in `optimizer.state` is what is stepped."""

import copy
import gc
import io
import signal
import warnings
import weakref
from unittest import mock

import gradstep.torch
import pytest
import torch
from gradstep.torch import Optimizer
from runs import assert_alike, pair, parameters, params_of, train

STORAGES = [
    (torch.float32, {}, 8),
    (torch.float32, {"state_storage": "bfloat16"}, 4),
    (torch.float32, {"state_storage": "8-bit"}, 2 + 4 / 128),
    (torch.bfloat16, {}, 10),
    (torch.bfloat16, {"state_storage": "8-bit"}, 4 + 4 / 128),
    (torch.bfloat16, {"rounding": "stochastic"}, 4),
    (torch.float16, {"state_storage": "8-bit"}, 4 + 4 / 128),
    (torch.complex64, {"state_storage": "8-bit"}, 4 + 8 / 128),
]


def tensors_of(state):
    return [entry for entries in state.values() for entry in entries.values()]


def with_gradient(*shape, device="cpu", dtype=torch.float32, value=0.0, grad=1.0):
    param = torch.full(shape, value, device=device, dtype=dtype, requires_grad=True)
    param.grad = torch.full_like(param, grad)
    return param


@pytest.mark.parametrize(("dtype", "options", "size"), STORAGES)
def test_every_storage_saves_at_its_own_size_and_resumes_to_the_bit(dtype, options, size, device):
    def made():
        shapes = [(256, 256), (16, 16, 16, 16)]
        params = [torch.ones(shape, dtype=dtype, device=device) for shape in shapes]
        params[1] = params[1].to(memory_format=torch.channels_last)
        return gradstep.torch.AdamW(params, **options)

    unbroken, resumed = made(), made()
    train(unbroken, range(5))  # in which the two take turns to rest
    torch.save(unbroken.state_dict(), file := io.BytesIO())
    assert 0 < file.tell() - size * 2 * 65536 < 8000
    for target, source in zip(params_of(resumed), params_of(unbroken), strict=True):
        target.copy_(source)
    file.seek(0)
    resumed.load_state_dict(torch.load(file))
    for optimizer in (unbroken, resumed):
        train(optimizer, range(5, 10))
    torch.testing.assert_close(params_of(resumed), params_of(unbroken), rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "options", "_size"), STORAGES)
def test_saving_and_loading_share_the_tensors(dtype, options, _size, device):
    first, second = (
        gradstep.torch.AdamW([with_gradient(64, 64, dtype=dtype, device=device)], **options)
        for _ in range(2)
    )
    first.step()
    second.load_state_dict(first.state_dict())
    second.step()
    assert list(map(id, tensors_of(first.state))) == list(map(id, tensors_of(second.state)))
    assert first.state[params_of(first)[0]]["step"] == 2


def test_8_bit_state_loads_into_another_layout_or_storage():
    first = gradstep.torch.AdamW(
        [torch.zeros(4, 33, 8, 8).to(memory_format=torch.channels_last)], state_storage="8-bit"
    )
    reference = torch.optim.AdamW([torch.zeros(4, 33, 8, 8)])
    for optimizer in (first, reference):
        train(optimizer, range(3))
    for storage in ("8-bit", "float"):
        second = gradstep.torch.AdamW([torch.zeros(4, 33, 8, 8)], state_storage=storage)
        second.load_state_dict(first.state_dict())
        actual, expected = (
            each["state"][0]["exp_avg_sq"]
            for each in (second.torch_state_dict(), reference.state_dict())
        )
        torch.testing.assert_close(actual, expected, rtol=0.5, atol=0)


def test_pytorch_cannot_mistake_codes_for_numbers():
    value = with_gradient(64, 64)
    ours, theirs = gradstep.torch.AdamW([value], state_storage="8-bit"), torch.optim.AdamW([value])
    ours.step()
    theirs.load_state_dict(ours.state_dict())
    with pytest.raises(KeyError, match="exp_avg"):
        theirs.step()


def test_adagrad_starts_in_its_storage():
    value = with_gradient(64, 64, grad=3)
    optimizer = gradstep.torch.Adagrad(
        [value], 1, initial_accumulator_value=16, state_storage="8-bit"
    )
    assert optimizer.state_bytes() == 2 * value.numel()
    optimizer.share_memory()
    optimizer.step()
    assert optimizer.state[value]["sum"].is_shared()
    torch.testing.assert_close(value, torch.full_like(value, -0.6))


@pytest.mark.parametrize("free", ["clear", "replace", "set data"])
def test_offloading_frees_everything_at_once(free, device):
    value = with_gradient(64, 64, device=device, dtype=torch.bfloat16)
    optimizer = gradstep.torch.AdamW([value], state_storage="8-bit")
    optimizer.step()
    tensors = [value, value.grad, *tensors_of(optimizer.state)]
    watched = [weakref.ref(tensor.untyped_storage()) for tensor in tensors]
    gc.disable()
    value.grad, value.data = None, value.data.clone()
    if free == "set data":
        for tensor in tensors[2:]:
            tensor.data = tensor.data.clone()
    elif free == "replace":
        optimizer.state[value] = {key: each.clone() for key, each in optimizer.state[value].items()}
    else:
        optimizer.state.clear()
    tensor = tensors = None
    gc.enable()
    assert [each() for each in watched] == [None] * 8


def test_state_that_is_moved_or_cast_comes_back(device):
    optimizers = pair("AdamW", device)
    for step in range(6):
        for optimizer in optimizers:
            train(optimizer, [step])
        for entries in optimizers[0].state.values():
            for key, entry in entries.items():
                moved = entry.to(
                    "cpu", torch.float64, copy=True, memory_format=torch.contiguous_format
                )
                entries[key] = moved
    assert_alike(*optimizers)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("Adamax", "Adam"),
        ("SGD", "Adam"),
        ("Adam", "SGD"),
        ("Adam", "NAdam"),
        ("RMSprop", "Adagrad"),
    ],
)
def test_foreign_state_is_refused_and_nothing_is_lost(source, target):
    foreign = pair(source)[1]
    train(foreign, range(2))
    optimizers = pair(target)
    for optimizer in optimizers:
        train(optimizer, range(2))
    saved = {
        "state": foreign.state_dict()["state"],
        "param_groups": optimizers[0].state_dict()["param_groups"],
    }
    with pytest.raises(gradstep.Error, match="lacks"):
        optimizers[0].load_state_dict(saved)
    for optimizer in optimizers:
        train(optimizer, range(2, 4))
    assert_alike(*optimizers)


def test_moments_under_other_names_are_refused_at_the_step():
    value = with_gradient(2)
    optimizer = gradstep.torch.Adam([value])
    optimizer.state[value] = {"step": 100, "state1": torch.ones(2), "state2": torch.ones(2)}
    with pytest.raises(gradstep.Error, match="exp_avg"):
        optimizer.step()
    assert not value.any()


def test_a_sparse_momentum_of_pytorchs_loads():
    optimizers = pair("SGD")
    for optimizer in optimizers:
        for param in params_of(optimizer)[:3]:
            param.grad = torch.ones_like(param).to_sparse(1)
        optimizer.step()
    optimizers[0].load_state_dict(copy.deepcopy(optimizers[1].state_dict()))
    for optimizer in optimizers:
        optimizer.step()
    assert_alike(*optimizers)


def test_a_given_setting_reaches_every_group_that_has_it():
    matrix, vector = with_gradient(2, 2, value=1, grad=0), with_gradient(2, value=1, grad=0)
    groups = [{"params": [matrix], "algorithm": "muon", "lr": 0.02}, {"params": [vector]}]
    optimizer = Optimizer(groups, "adamw", lr=0.1, weight_decay=0)
    for _ in range(500):
        optimizer.step()
    assert (matrix == 1).all()
    assert (vector == 1).all()


def test_a_key_that_would_do_nothing_is_refused():
    value = with_gradient(2)
    for kind in (Optimizer, gradstep.torch.AdamW):
        for key, given in (("max_grad_norm", 1), ("rounding", "stochastic"), ("seed", 1)):
            with pytest.raises(gradstep.Error, match=key):
                kind([{"params": [value], key: given}])
    with pytest.raises(gradstep.Error, match="algorithm"):
        gradstep.torch.AdamW([{"params": [value], "algorithm": "muon"}])
    with pytest.raises(gradstep.Error, match="weight_decay"):
        Optimizer([{"params": [value], "weight_decay": 0.1}], "adamax")
    optimizer = Optimizer([{"params": [value], "weight_decay": 0, "name": "mine"}], "adamax")
    optimizer.param_groups[0]["momentum"] = 0.5
    with pytest.raises(gradstep.Error, match="momentum"):
        optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())  # as the first release could have saved it
    optimizer.step()
    assert value.all()


@pytest.mark.parametrize("amsgrad", [False, True])
def test_a_table_stays_lazy_through_a_resume_and_an_evaluation(amsgrad, device):
    table = torch.zeros(2, 1, device=device)
    first, second = (Optimizer([table], "adam", lr=0.1, amsgrad=amsgrad) for _ in range(2))
    rows = [row.view(2, 1).to_sparse(1) for row in torch.eye(2, device=device)]
    table.grad = rows[0]
    first.step()
    table.grad = None
    second.load_state_dict(first.state_dict())
    second.eval()
    second.train()
    for _ in range(20):
        table.grad = rows[1]
        second.step()
    assert table[0].item() == pytest.approx(-0.1)


def test_an_interrupt_leaves_weights_and_counts_in_agreement():
    values = [with_gradient(2048, 1024), torch.zeros(2048, 2)[:, 0]]
    values[1].grad = torch.ones(2048)
    optimizer = Optimizer(values, "sgd", lr=1)
    optimizer.step()
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    for attempt in range(1, 30):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1e-4 * attempt, 1)
            while True:
                optimizer.step()
        signal.setitimer(signal.ITIMER_REAL, 0)
        for value in values:
            assert (value == -optimizer.state[value]["step"]).all()
    signal.signal(signal.SIGALRM, before)


def test_a_long_run_of_skipped_steps_warns_once():
    value = with_gradient(2, grad=torch.nan)
    optimizer = gradstep.torch.SGD([value], 1, momentum=0.5, dampening=0.5, max_grad_norm=9)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(250):
            optimizer.step()
    assert [each.category for each in caught] == [RuntimeWarning]
    value.grad.fill_(1)
    optimizer.step()
    assert value.tolist() == [-1, -1]  # the first step is not dampened


def test_a_lack_of_memory_is_pytorchs_own_error():
    from accelerate.utils.memory import should_reduce_batch_size

    value = with_gradient(2)
    optimizer = gradstep.torch.AdamW([value])
    with (
        mock.patch("gradstep.torch._core.call", side_effect=[None, MemoryError("no room")]),
        pytest.raises(torch.OutOfMemoryError) as caught,
    ):
        optimizer.step()
    assert should_reduce_batch_size(caught.value)
    optimizer.step()
    assert optimizer.state[value]["step"] == 1


def test_a_capturable_checkpoint_loads_and_goes_on(device):
    optimizers = pair("AdamW", device)
    for optimizer in optimizers:
        train(optimizer, range(2))
    saved = copy.deepcopy(optimizers[1].state_dict())
    saved["param_groups"][0]["capturable"] = True
    optimizers[0].load_state_dict(saved)
    for optimizer in optimizers:
        train(optimizer, range(2, 4))
    assert_alike(*optimizers)


@pytest.mark.parametrize("max_grad_norm", [None, 1e9])
def test_a_cuda_graph_keeps_the_true_count(max_grad_norm, device):
    if device == "cpu":
        pytest.skip("it has no graphs")
    mine, theirs = (with_gradient(8, 8, device=device) for _ in range(2))
    ours = gradstep.torch.AdamW([mine], max_grad_norm=max_grad_norm)
    reference = torch.optim.AdamW([theirs])
    ours.step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ours.step()
    for _ in range(4):
        graph.replay()
    for _ in range(5):
        reference.step()
    assert ours.state_dict()["state"][0]["step"] == 5
    torch.testing.assert_close(mine, theirs)


def test_one_clip_serves_parameters_on_two_devices(device):
    values = [with_gradient(1, grad=3), with_gradient(1, grad=4, device=device)]
    Optimizer(values, "sgd", lr=1, max_grad_norm=1).step()
    assert [value.item() for value in values] == pytest.approx([-0.6, -0.8])


def test_settings_may_change_between_eval_and_train(device):
    optimizer = Optimizer(parameters("", device), "schedule_free_adamw", lr=0.1)
    train(optimizer, range(4))
    expected = copy.deepcopy(params_of(optimizer))
    optimizer.eval()
    optimizer.param_groups[0].update(betas=(0.5, 0.9), lr=1)
    optimizer.train()
    torch.testing.assert_close(params_of(optimizer), expected, rtol=0, atol=0)


def test_one_tensor_may_be_put_in_several_places():
    ours, theirs = pair("AdamW")
    count = torch.tensor(0.0)
    for param in params_of(ours):
        zeros = torch.zeros_like(param)
        ours.state[param] = {"step": count, "exp_avg": zeros, "exp_avg_sq": zeros}
    for optimizer in (ours, theirs):
        train(optimizer, range(3))
    assert_alike(ours, theirs)


def test_a_skipped_step_keeps_state_that_was_to_change_its_storage():
    value = with_gradient(64, 64)
    optimizer = gradstep.torch.Adam([value], state_storage="8-bit", max_grad_norm=1)
    optimizer.step()
    before = copy.deepcopy(optimizer.state[value])
    optimizer.param_groups[0]["amsgrad"] = True
    value.grad.fill_(torch.nan)
    optimizer.step()
    torch.testing.assert_close(optimizer.state[value], before, rtol=0, atol=0)
    del optimizer.state[value]["exp_avg_scales"]
    with pytest.raises(gradstep.Error, match="lacks their scales"):
        optimizer.step()


def test_compact_state_of_a_complex_parameter_moves_to_pytorch():
    mine, theirs = (with_gradient(64, 64, dtype=torch.complex64, grad=1 - 2j) for _ in range(2))
    ours = gradstep.torch.Adam([mine], state_storage="8-bit")
    other, reference = torch.optim.Adam([mine]), torch.optim.Adam([theirs])
    ours.step()
    other.load_state_dict(ours.torch_state_dict())
    for optimizer in (other, reference, reference):
        optimizer.step()
    assert (mine - theirs).norm() < 0.05 * theirs.norm()


def test_a_parameter_that_comes_under_another_algorithm_starts_afresh():
    value = with_gradient(1)
    groups = [{"params": [value], "algorithm": "sgd", "lr": 0, "momentum": 0.5}, {"params": []}]
    optimizer = Optimizer(groups, "adam", lr=0.25)
    for _ in range(9):
        optimizer.step()
    optimizer.param_groups[1]["params"].append(optimizer.param_groups[0]["params"].pop())
    optimizer.step()
    assert (value.item(), optimizer.state_bytes()) == (pytest.approx(-0.25), 8)


def test_weights_that_are_loaded_during_an_evaluation_stay():
    value = with_gradient(2)
    optimizer = Optimizer([value], "schedule_free_adamw", lr=1)
    for _ in range(3):
        optimizer.step()
    saved = copy.deepcopy(optimizer.state_dict())
    optimizer.eval()
    value.data[0] = 9  # the other loaded weight happens to be what eval() shows
    loaded = value.tolist()
    optimizer.load_state_dict(saved)
    assert value.tolist() == loaded


def test_adagrad_takes_a_frozen_parameter_of_whole_numbers():
    value = with_gradient(1)
    gradstep.torch.Adagrad([value, torch.zeros(4, dtype=torch.uint8)], lr=1).step()
    assert value.item() == pytest.approx(-1)
