"""step_in_backward() and adaptive_clip."""

import copy
import gc
import weakref

import gradstep.torch
import pytest
import torch
import torch.distributed as dist
from gradstep.torch import Optimizer
from recipes import RECIPES, Net, arguments_for, assert_moved_alike, fit, ours, peer, tolerance_of
from runs import assert_alike, pair, params_of
from test_fsdp import mesh_of
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint


def in_backward(optimizer):
    optimizer.step_in_backward()
    return optimizer


def unclipped(recipe, net, **more):
    kind, params, keywords = arguments_for(recipe, net)
    keywords.pop("max_grad_norm", None)
    return kind(params, **keywords | more)


@pytest.mark.parametrize("recipe", RECIPES[:-2])
def test_each_class_trains_as_pytorchs_under_a_scheduler(recipe, device):
    def run(make):
        net = Net().to(device)
        optimizer = make(recipe, net)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for step in range(6):
            fit(net, optimizer, [step])
            scheduler.step()
        return net

    stepped = run(lambda *given: in_backward(ours(*given)))
    assert stepped.hidden.weight.grad is None
    assert_moved_alike(stepped, run(peer), tolerance_of(recipe))


@pytest.mark.parametrize(
    "algorithm", [name for name in gradstep.torch.algorithms() if name != "prodigy"]
)
@pytest.mark.parametrize(
    "options", [{}, {"state_storage": "8-bit", "adaptive_clip": 1.05}, {"rounding": "stochastic"}]
)
def test_every_algorithm_has_the_bits_of_an_ordinary_step(algorithm, options, device):
    def run(early):
        dtype = torch.bfloat16 if options else torch.float32
        params = [torch.ones(shape, dtype=dtype, device=device) for shape in ((64, 66), (3, 4))]
        params = [params[0].requires_grad_(), params[1][:, ::2].requires_grad_()]
        optimizer = Optimizer(params, algorithm, lr=0.01, **options)
        optimizer.step_in_backward(early)
        for step in range(3):
            torch.manual_seed(step)
            optimizer.zero_grad()
            sum((param * torch.randn_like(param)).sum() for param in params).backward()
            optimizer.step()
        return params, optimizer.state_dict()["state"], optimizer.grad_norm or 0

    early, whole = run(True), run(False)
    torch.testing.assert_close(
        early[:2], whole[:2], rtol=0, atol=0.01 if algorithm.endswith("muon") else 0
    )
    assert early[2] == pytest.approx(whole[2])


class Tied(torch.nn.Module):
    """It has tied weights, a sparse table, and layers that are frozen, seldom used or used twice."""

    def __init__(self, reentrant):
        super().__init__()
        torch.manual_seed(0)
        self.reentrant = reentrant
        self.words, self.places = torch.nn.Embedding(9, 4), torch.nn.Embedding(9, 4, sparse=True)
        self.twice, self.frozen, self.seldom, self.unused = (
            torch.nn.Linear(4, 4) for _ in range(4)
        )
        self.frozen.requires_grad_(False)

    def forward(self, step):
        ids = torch.arange(step, step + 3, device=self.words.weight.device) % 9
        x = self.words(ids) + self.places(ids)
        for layer in (self.twice, self.frozen, self.seldom if step % 2 else torch.tanh):
            x = (
                layer(x)
                if self.reentrant is None
                else checkpoint(layer, x, use_reentrant=self.reentrant)
            )
        x = x if self.reentrant else checkpoint(self.twice, x, use_reentrant=False)
        return (x @ self.words.weight.T).sin().sum()


@pytest.mark.parametrize("reentrant", [None, False, True])
def test_tied_frozen_and_unused_parameters_and_checkpointing(reentrant, device):
    nets = [Tied(reentrant).to(device, torch.float64) for _ in range(2)]
    optimizers = [
        in_backward(gradstep.torch.Adagrad(nets[0].parameters(), 0.1, 0.1)),
        torch.optim.Adagrad(nets[1].parameters(), 0.1, 0.1, foreach=False),
    ]
    for step in range(7):
        for net, optimizer in zip(nets, optimizers, strict=True):
            net.frozen.requires_grad_(step >= 4)
            optimizer.zero_grad()
            net(step).backward()
            optimizer.step()
        assert_alike(*optimizers)
    nets[0](0).backward()
    assert [param.grad for param in nets[0].parameters()] == [None] * 10


def test_each_gradient_is_freed_before_the_next_is_made(device):
    net = torch.nn.Sequential(*(torch.nn.Linear(8, 8, bias=False) for _ in range(5))).to(device)
    watched, alive = [], []

    def watch(param):
        alive.append(sum(each() is not None for each in watched))
        watched.append(weakref.ref(param.grad.untyped_storage()))

    for param in net.parameters():
        param.register_post_accumulate_grad_hook(watch)
    optimizer = in_backward(gradstep.torch.AdamW(net.parameters()))
    for _ in range(2):
        net(torch.ones(8, device=device)).sum().backward()
        optimizer.step()
    assert alive == [0] * 10


def loss_of(optimizer, step):
    return sum((param * (step + 1)).cos().sum() for param in params_of(optimizer))


def test_accumulation_is_refused_unless_only_the_last_pass_steps():
    ours, theirs = optimizers = pair("AdamW")
    for step in range(3):
        for optimizer in optimizers:
            optimizer.zero_grad()
            for last in (False, True):
                if optimizer is ours:
                    ours.step_in_backward(last)
                (params_of(optimizer)[0].sum() if last else loss_of(optimizer, step)).backward()
            optimizer.step()
    assert_alike(ours, theirs)

    for optimizer in optimizers:
        optimizer.zero_grad()
        loss_of(optimizer, 3).backward()
    with pytest.raises(gradstep.Error, match="second gradient"):
        loss_of(ours, 4).backward()
    for optimizer in optimizers:
        optimizer.step()
    assert_alike(ours, theirs)


def test_what_would_differ_in_silence_is_refused():
    value = torch.ones(1, requires_grad=True)
    with pytest.raises(gradstep.Error, match="adaptive_clip"):
        Optimizer([value], max_grad_norm=1).step_in_backward()
    optimizer = in_backward(Optimizer([value], "sgd", lr=1))
    saved = optimizer.state_dict()
    value.sum().backward()
    for call in (
        optimizer.zero_grad,
        optimizer.state_dict,
        optimizer.eval,
        lambda: optimizer.load_state_dict(saved),
        lambda: optimizer.step_in_backward(False),
        lambda: copy.deepcopy(optimizer),
    ):
        with pytest.raises(gradstep.Error, match=r"call step\(\) before"):
            call()
    optimizer.param_groups[0]["lr"] = 2
    with pytest.raises(gradstep.Error, match="param_groups changed"):
        optimizer.step()
    assert value.item() == 0

    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(value.sum()).backward()
    with pytest.raises(gradstep.Error, match="GradScaler"):
        scaler.step(optimizer)


def test_a_grad_scaler_is_refused_before_anything_is_stepped():
    value = torch.ones(1, requires_grad=True)
    optimizer = in_backward(gradstep.torch.SGD([value], lr=1))
    scaler = torch.amp.GradScaler("cpu")
    with pytest.raises(gradstep.Error, match="GradScaler"):
        scaler.scale(value.sum()).backward()
    assert value.item() == 1
    del scaler
    optimizer.zero_grad()
    torch.amp.GradScaler("cpu", enabled=False).scale(value.sum()).backward()
    optimizer.step()
    assert value.item() == 0


@pytest.mark.parametrize("then", ["zero_grad", "step", "backward"])
def test_it_goes_on_after_a_pass_that_fails(then):
    early, late = (torch.zeros(1, requires_grad=True) for _ in range(2))
    optimizer = in_backward(gradstep.torch.SGD([early, late], lr=1))
    hidden = 2 * early
    hidden.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (hidden + 1 * late).sum().backward()
    if then != "backward":
        getattr(optimizer, then)()
    (early + late).sum().backward()
    optimizer.step()
    assert (early.item(), late.item()) == (-1, -2)


def test_state_may_be_moved_by_other_hooks_and_the_hooks_go_with_the_optimizer():
    ours, theirs = optimizers = pair("AdamW")
    held = weakref.ref(ours)

    def move(param):
        held().state[param] = copy.deepcopy(held().state[param])

    handles = [param.register_post_accumulate_grad_hook(move) for param in params_of(ours)]
    ours.step_in_backward()
    for step in range(4):
        for optimizer in optimizers:
            optimizer.zero_grad()
            loss_of(optimizer, step).backward()
            optimizer.step()
    assert_alike(ours, theirs)

    param = params_of(ours)[0]
    for handle in handles:
        handle.remove()
    del ours, optimizers
    gc.collect()
    param.sum().backward()
    assert param.grad is not None


@pytest.mark.parametrize("early", [False, True])
def test_the_adaptive_clip_follows_its_formula_and_resumes(early, device):
    def made():
        optimizer = gradstep.torch.SGD([value, other], lr=1, adaptive_clip=1.05)
        optimizer.step_in_backward(early)
        return optimizer

    value, other = (
        torch.zeros(3, dtype=torch.float64, device=device).requires_grad_() for _ in range(2)
    )
    optimizer, expected, usual = made(), torch.zeros_like(value), torch.inf
    torch.manual_seed(0)
    for step in range(1, 131):
        grad = (torch.rand(3) + 0.2).to(value.detach()) * (1000 if step % 13 == 0 else 0.5)
        clipped = grad * min(1, (1 if step <= 100 else 1.05 * usual) / grad.norm().item())
        norm = clipped.norm().item()
        usual = min(usual, norm) if step <= 100 else 0.98 * usual + 0.02 * norm
        expected -= clipped
        optimizer.zero_grad()
        ((grad * value).sum() + other.sum() * (torch.nan if step % 2 else 0)).backward()
        optimizer.step()
        if step == 110:
            saved = optimizer.state_dict()
            optimizer.step_in_backward(False)
            optimizer = made()
            optimizer.load_state_dict(saved)
    torch.testing.assert_close(value.detach(), expected, rtol=1e-12, atol=0)
    assert optimizer.grad_norm == pytest.approx(grad.norm().item())
    assert not other.any()


def under_fsdp(device, recipe):
    """With two passes to a step, of which only the second averages the gradients."""

    def run(sharded):
        net = Net().to(device)
        for module in (net.hidden, net) if sharded else ():
            fully_shard(module, mesh=mesh_of(device, dist.get_world_size()))
        optimizer = unclipped(recipe, net, adaptive_clip={"warmup_steps": 2})
        optimizer.step_in_backward(sharded)
        batch = (dist.get_rank(), dist.get_world_size()) if sharded else ()
        for step in range(8):
            if sharded:
                net.set_requires_gradient_sync(step % 2 == 1)
            net.loss_on(step, *batch).backward()
            if step % 2 == 1:
                assert (net.hidden.weight.grad is None) == sharded
                optimizer.step()
                net.zero_grad()
        return net

    assert_moved_alike(run(True), run(False), 0.02 if "8" in recipe else 1e-3)


@pytest.mark.parametrize("recipe", ["AdamW", "Adafactor", "mixed", "mixed 8-bit"])
def test_fsdp2_steps_as_one_process(recipe, device, ranks):
    ranks.run(2 if device == "cpu" else 1, device, under_fsdp, recipe)


def under_ddp(device):
    net = torch.nn.parallel.DistributedDataParallel(Net().to(device))
    with pytest.raises(gradstep.Error, match="DDP"):
        ours("AdamW", net.module).step_in_backward()


def test_ddp_is_refused(device, ranks):
    ranks.run(2, device, under_ddp)


@pytest.mark.parametrize("switch", [lambda optimizer: optimizer, in_backward])
def test_a_new_optimizer_takes_over_from_one_that_is_still_alive(switch):
    param = torch.ones(4, requires_grad=True)
    old = in_backward(gradstep.torch.SGD([param], lr=100))
    new = switch(gradstep.torch.SGD([param], lr=0.25))
    for _ in range(2):
        new.zero_grad()
        param.sum().backward()
        new.step()
    assert param.tolist() == [0.5] * 4

    new.zero_grad()
    old.step_in_backward()
    param.sum().backward()
    old.step()
    assert param.tolist() == [-99.5] * 4
