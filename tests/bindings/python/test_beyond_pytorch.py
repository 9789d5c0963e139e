"""Other algorithms, mixed groups, clipping, master copies and compact state."""

import copy

import gradstep.torch
import pytest
import torch
from gradstep.torch import Optimizer
from runs import (
    assert_alike,
    general,
    pair,
    parameters,
    params_of,
    set_gradients,
    train,
    with_all_digits,
)


@pytest.mark.parametrize("algorithm", gradstep.torch.algorithms())
def test_every_algorithm_ignores_layouts_and_resumes(algorithm, device):
    plain = [param.detach().contiguous().requires_grad_() for param in parameters("", device)]
    whole = general(plain, algorithm, lr=0.01)
    first = general(parameters("", device), algorithm, lr=0.01)
    train(whole, range(8))
    train(first, range(4))
    second = general(params_of(first), algorithm)
    second.load_state_dict(first.state_dict())
    train(second, range(4, 8))
    assert_alike(second, whole)
    assert not torch.equal(plain[0], parameters("", device)[0])


def test_settings_have_pytorchs_names():
    value = torch.tensor([1.0, 1.0], requires_grad=True)
    value.grad = torch.tensor([3.0, -4.0])
    Optimizer([value], "lion", lr=0.25, betas=(0.5, 0.5), weight_decay=2).step()
    assert value.tolist() == [0.25, 0.75]
    with pytest.raises(gradstep.Error, match="no setting 'eps'"):
        Optimizer([value], "lion", eps=1)
    with pytest.raises(gradstep.Error, match="loin"):
        Optimizer([value], "loin")


def test_mixed_groups_share_one_clip(device):
    ours, theirs = parameters("", device), parameters("", device)
    groups = [{"params": ours[:3], "algorithm": "adafactor", "d": 2.0}, {"params": ours[3:]}]
    mixed = Optimizer(groups, "adamw", lr=0.1, eps=1.0, max_grad_norm=0.5)
    parts = (
        torch.optim.Adafactor(theirs[:3], 0.1, d=2.0),
        torch.optim.AdamW(theirs[3:], 0.1, eps=1.0),
    )
    for step in range(5):
        set_gradients(ours, step)
        set_gradients(theirs, step)
        norm = torch.nn.utils.clip_grad_norm_(theirs, 0.5)
        for optimizer in (mixed, *parts):
            optimizer.step()
        assert mixed.grad_norm == pytest.approx(norm.item())
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-7)

    before = copy.deepcopy((ours, mixed.state_dict()["state"]))
    ours[1].grad[0, 0] = torch.nan
    mixed.step()
    torch.testing.assert_close((ours, mixed.state_dict()["state"]), before, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_parameters_follow_a_wide_run_through_edits_and_a_resume(dtype, device):
    narrow = parameters("", device, dtype)
    wide = [param.detach().double().requires_grad_() for param in narrow]
    ours, theirs = gradstep.torch.AdamW(narrow, 1e-4), torch.optim.AdamW(wide, 1e-4)
    for step in range(20):
        if step == 8:
            narrow[0].data.fill_(2)
            # The old remainders stay, and are worth at most half of the last place.
            wide[0].data.copy_(with_all_digits(ours, narrow[0]))
            assert (wide[0] - 2).abs().max() <= torch.finfo(dtype).eps
        if step == 12:
            saved, ours = ours.state_dict(), gradstep.torch.AdamW(narrow)
            ours.load_state_dict(saved)
            assert ours.state[narrow[0]]["exp_avg"].dtype == torch.float32
        set_gradients(narrow, step)
        for source, target in zip(narrow, wide, strict=True):
            target.grad = None if source.grad is None else source.grad.double()
        ours.step()
        theirs.step()
    whole = [with_all_digits(ours, param) for param in narrow]
    torch.testing.assert_close(whole, wide, rtol=0, atol=2e-6)
    half_a_place = torch.finfo(dtype).eps / 2
    torch.testing.assert_close(narrow, whole, rtol=half_a_place, atol=0, check_dtype=False)


def test_stochastic_rounding_keeps_small_updates_on_average(device):
    value = torch.ones(10_000, dtype=torch.bfloat16, device=device, requires_grad=True)
    value.grad = torch.ones_like(value)
    optimizer = gradstep.torch.SGD([value], lr=1e-4, rounding="stochastic", seed=3)
    for _ in range(100):
        optimizer.step()
    assert optimizer.state_bytes() == 0
    assert value.float().mean().item() == pytest.approx(0.99, abs=3e-4)


@pytest.mark.parametrize(
    ("storage", "size", "error"), [("bfloat16", 4, 0.01), ("8-bit", 2.03125, 0.1)]
)
def test_compact_state_is_small_and_moves_both_ways(storage, size, error, device):
    def made(module, **options):
        value = torch.zeros(2, 64, 8, 8, device=device).to(memory_format=torch.channels_last)
        return module.AdamW([value.requires_grad_()], **options)

    def distance(ours, theirs):
        return ((ours - theirs).norm() / theirs.norm()).item()

    ours, theirs = made(gradstep.torch, state_storage=storage), made(torch.optim)
    [mine], [reference] = params_of(ours), params_of(theirs)
    train(ours, range(4))
    train(theirs, range(4))
    assert ours.state_bytes() == size * mine.numel()
    saved = ours.torch_state_dict()
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(saved)
    train(ours, range(5, 9))
    train(theirs, range(5, 9))
    assert ours.state_bytes() == size * mine.numel()
    assert distance(mine, reference) < error
    moment = ours.torch_state_dict()["state"][0]["exp_avg"]
    assert distance(moment.to(device), theirs.state[reference]["exp_avg"]) < error

    ours.state[mine]["exp_avg"] = torch.zeros_like(mine)
    mine.grad.zero_()
    ours.step()
    assert not ours.torch_state_dict()["state"][0]["exp_avg"].any()
    assert ours.state_bytes() == size * mine.numel()


@pytest.mark.parametrize("name", ["SGD", "AdamW"])
def test_stochastic_rounding_resumes_with_the_same_bits(name):
    def run(reloads):
        value = torch.ones(8192, dtype=torch.bfloat16, requires_grad=True)
        optimizer = getattr(gradstep.torch, name)([value], rounding="stochastic", seed=2**63 + 1)
        for step in range(8):
            train(optimizer, [step])
            if reloads:
                optimizer.load_state_dict(optimizer.state_dict())
        return value

    assert torch.equal(run(reloads=True), run(reloads=False))


def test_a_loaded_group_keeps_this_optimizers_algorithm_and_storage():
    value = torch.zeros(8192, requires_grad=True)
    ours = Optimizer([value], "adamw", state_storage="float")
    group = {"params": [value], "state_storage": "8-bit"}
    for other in (torch.optim.AdamW([value]), gradstep.torch.AdamW([group])):
        train(other, range(2))
        ours.load_state_dict(other.state_dict())
        train(ours, [2])
        assert (ours.state_bytes(), ours.state[value]["step"]) == (8 * 8192, 3)


def test_looking_at_8_bit_state_changes_no_bit():
    def run(looks):
        value = torch.zeros(8192, requires_grad=True)
        optimizer = gradstep.torch.Adam([{"params": [value], "state_storage": "8-bit"}])
        for step in range(4):
            train(optimizer, [step])
            if looks:
                optimizer.torch_state_dict()
        assert optimizer.state_bytes() == 2.03125 * 8192
        return value

    assert torch.equal(run(looks=True), run(looks=False))


def test_schedule_free_shows_its_average_in_eval(device):
    value = torch.zeros(2, 2, device=device, dtype=torch.float64)[:, 0].requires_grad_()
    value.grad = torch.ones_like(value)
    first = Optimizer([value], "schedule_free_adamw", lr=1, eps=0)
    for _ in range(3):
        first.step()
    trained = value.detach().clone()
    resumed = Optimizer([value], "schedule_free_adamw")
    resumed.load_state_dict(first.state_dict())
    for optimizer in (first, resumed):
        optimizer.eval()
        assert value.tolist() == pytest.approx([-2, -2])  # the mean of -1, -2 and -3
        with pytest.raises(gradstep.Error, match="call train"):
            optimizer.step()
        optimizer.train()
        assert torch.equal(value, trained)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.complex64])
@pytest.mark.parametrize("order", ["weights first", "state first", "trained weights", "copied"])
def test_state_saved_after_eval_resumes_as_the_unbroken_run(order, dtype, device):
    def made():
        params = parameters("", device, dtype)
        groups = [{"params": params[:4]}, {"params": params[4:], "algorithm": "adamw"}]
        return Optimizer(groups, "schedule_free_adamw", lr=0.1)

    def load_weights():
        for param, values in zip(params_of(resumed), weights, strict=True):
            param.data.copy_(values)

    unbroken, saver, resumed = made(), made(), made()
    train(unbroken, range(8))
    train(saver, range(4))
    saver.eval()
    saved = copy.deepcopy(saver.state_dict())
    copied, weights = copy.deepcopy((saver, params_of(saver)))
    saver.train()
    if order == "trained weights":
        weights = params_of(saver)

    train(resumed, range(2))
    resumed.eval()
    if order == "state first":
        resumed.load_state_dict(saved)
    load_weights()
    if order != "state first":
        resumed.load_state_dict(saved)
    resumed = copied if order == "copied" else resumed
    with pytest.raises(gradstep.Error, match="call train"):
        resumed.step()
    resumed.train()
    for optimizer in (resumed, saver):
        train(optimizer, range(4, 8))
        torch.testing.assert_close(params_of(optimizer), params_of(unbroken), rtol=0, atol=0)


def test_a_write_after_eval_is_kept_in_any_layout(device):
    optimizer = Optimizer(parameters("", device), "schedule_free_adamw", lr=0.1)
    train(optimizer, range(4))
    expected = copy.deepcopy(params_of(optimizer))
    optimizer.eval()
    for param in params_of(optimizer)[:3] + expected[:3]:
        param.data[1, 2] = 9
    optimizer.train()
    torch.testing.assert_close(params_of(optimizer), expected, rtol=0, atol=0)


def test_tables_may_share_one_sparse_gradient():
    tables = [
        torch.nn.Embedding.from_pretrained(torch.zeros(3, 2), freeze=False, sparse=True)
        for _ in range(2)
    ]
    optimizer = gradstep.torch.SGD([table.weight for table in tables], lr=1)
    rows = torch.tensor([0, 2])
    tables[0](rows).backward(torch.ones(2, 2))
    tables[1].weight.grad = tables[0].weight.grad
    optimizer.step()
    assert [table.weight[:, 0].tolist() for table in tables] == [[-1, 0, -1]] * 2


def test_a_table_is_stepped_by_its_rows_alone():
    table = torch.nn.Embedding.from_pretrained(torch.zeros(4, 2), freeze=False, sparse=True)
    optimizer = Optimizer(table.parameters(), "adam", lr=0.5, betas=(0.5, 0.5))
    for rows in ([0, 1], [1]):
        optimizer.zero_grad()
        table(torch.tensor(rows)).sum().backward()
        optimizer.step()
    assert table.weight[:, 0].tolist() == pytest.approx([-0.5, -1, 0, 0])


def test_a_step_in_inference_mode_leaves_ordinary_state():
    ours, theirs = pair("Adam")
    with torch.inference_mode():
        train(ours, range(2))
    ours.state[params_of(ours)[0]]["exp_avg"].mul_(1)
    train(ours, range(2, 4))
    train(theirs, range(4))
    assert_alike(ours, theirs)
