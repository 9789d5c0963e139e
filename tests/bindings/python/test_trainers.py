"""The manual's table: each class and the mixed recipe under each tool, against a peer.

Other packages are imported where they are used, since the GPU bundle runs this file without them.
"""

import copy
import logging
import warnings

import pytest
import torch
import torch.distributed as dist
from gradstep.torch import Optimizer
from recipes import (
    RECIPES,
    ROWS,
    Net,
    arguments_for,
    assert_moved_alike,
    fit,
    ours,
    peer,
    tolerance_of,
)
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.optim import lr_scheduler as lr

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
every_recipe = pytest.mark.parametrize("recipe", RECIPES)


def compare(recipe, run, tolerance=0):
    assert_moved_alike(run(ours), run(peer), max(tolerance, tolerance_of(recipe)))


def has_momentum(optimizer):
    return bool({"momentum", "betas"} & optimizer.defaults.keys())


SCHEDULERS = {
    "LambdaLR": lambda o: lr.LambdaLR(o, lambda step: step / 4),
    "MultiplicativeLR": lambda o: lr.MultiplicativeLR(o, lambda _: 0.7),
    "StepLR": lambda o: lr.StepLR(o, 2),
    "MultiStepLR": lambda o: lr.MultiStepLR(o, [1, 4]),
    "ConstantLR": lambda o: lr.ConstantLR(o, total_iters=2),
    "LinearLR": lr.LinearLR,
    "ExponentialLR": lambda o: lr.ExponentialLR(o, 0.5),
    "SequentialLR": lambda o: lr.SequentialLR(o, [lr.LinearLR(o), lr.StepLR(o, 1)], [3]),
    "CosineAnnealingLR": lambda o: lr.CosineAnnealingLR(o, 4),
    "ChainedScheduler": lambda o: lr.ChainedScheduler([lr.LinearLR(o), lr.StepLR(o, 3)]),
    "ReduceLROnPlateau": lambda o: lr.ReduceLROnPlateau(o, patience=1),
    "CyclicLR": lambda o: lr.CyclicLR(
        o, 1e-4, 2e-3, 2, base_momentum=0.3, cycle_momentum=has_momentum(o)
    ),
    "CosineAnnealingWarmRestarts": lambda o: lr.CosineAnnealingWarmRestarts(o, 3),
    "OneCycleLR": lambda o: lr.OneCycleLR(
        o, 2e-3, 8, base_momentum=0.3, cycle_momentum=has_momentum(o)
    ),
    "PolynomialLR": lr.PolynomialLR,
}


@every_recipe
@pytest.mark.parametrize("name", sorted(set(lr.__all__) - {"LRScheduler"}))
def test_scheduler(recipe, name, device):
    def run(make):
        net = Net().to(device)
        optimizer = make(recipe, net)
        scheduler = SCHEDULERS[name](optimizer)
        for step in range(6):
            fit(net, optimizer, [step])
            scheduler.step(*[1.0] * (name == "ReduceLROnPlateau"))
        return net

    compare(recipe, run)


def test_a_cycled_momentum_reaches_betas_when_the_default_algorithm_has_none():
    values = [torch.zeros(1, dtype=torch.float64) for _ in range(3)]
    groups = [{"params": values[:1]}, {"params": values[1:2], "algorithm": "adam"}]
    optimizers = Optimizer(groups, "sgd"), torch.optim.Adam(values[2:])
    for optimizer in optimizers:
        scheduler = lr.OneCycleLR(optimizer, 0.1, 8, base_momentum=0.1)
        for step in range(6):
            for value in values:
                value.grad = torch.full_like(value, step - 2.5)
            optimizer.step()
            scheduler.step()
    assert values[1].item() == pytest.approx(values[2].item(), rel=1e-9)


def under_trainer(make, folder, resume=None):
    import transformers

    net = Net()
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=9,
        per_device_train_batch_size=4,
        eval_strategy="steps",
        eval_steps=3,
        save_steps=3,
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
    )
    transformers.Trainer(
        net, arguments, train_dataset=ROWS, eval_dataset=ROWS[:8], optimizers=(make(net), None)
    ).train(resume)
    return net


@pytest.mark.parametrize("recipe", [*RECIPES, "schedule-free"])
def test_trainer_evaluates_saves_and_resumes(recipe, tmp_path):
    import schedulefree

    mine, theirs = (lambda net: ours(recipe, net)), (lambda net: peer(recipe, net))
    if recipe == "schedule-free":
        mine, theirs = (
            lambda net: Optimizer(net.parameters(), "schedule_free_adamw", lr=0.02),
            lambda net: schedulefree.AdamWScheduleFree(net.parameters(), lr=0.02),
        )
    unbroken = under_trainer(mine, tmp_path / "ours")
    assert_moved_alike(unbroken, under_trainer(theirs, tmp_path / "theirs"), tolerance_of(recipe))
    resumed = under_trainer(mine, tmp_path / "again", str(tmp_path / "ours/checkpoint-3"))
    assert_moved_alike(resumed, unbroken, 0)


def under_lightning(make, recipe, precision, clip):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            return self.net(**batch)["loss"]

        def configure_optimizers(self):
            return make(recipe, self.net)

    module = Module()
    lightning.Trainer(
        accelerator="cpu", precision=precision, gradient_clip_val=clip, max_steps=6, barebones=True
    ).fit(module, torch.utils.data.DataLoader(ROWS, batch_size=4))
    return module.net


@every_recipe
def test_lightning_clips_in_mixed_precision(recipe):
    # A last-place difference in a weight may tip its rounding to bfloat16.
    compare(recipe, lambda make: under_lightning(make, recipe, "bf16-mixed", 0.5), 0.05)


def test_lightnings_clip_reaches_the_step():
    clipped, unclipped = (under_lightning(ours, "SGD", "bf16-mixed", clip) for clip in (0.5, None))
    with pytest.raises(AssertionError):
        assert_moved_alike(unclipped, clipped, 0.5)


@every_recipe
def test_grad_scaler(recipe, device):
    def run(make):
        net = Net().to(device)
        optimizer = make(recipe, net)
        scaler = torch.amp.GradScaler(device, growth_interval=2)
        for step in range(6):
            net.zero_grad()
            scaler.scale(net.loss_on(step) * (torch.inf if step == 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        return net

    compare(recipe, run)


@every_recipe
def test_compile_breaks_the_graph_once_and_in_silence(recipe, device, caplog):
    net, expected = Net().to(device), Net().to(device)
    optimizer = ours(recipe, net)

    def step(x):
        x = x.sin()
        assert optimizer.param_groups  # on a GPU, looking here sets "capturable"
        optimizer.step()
        return x.cos()

    torch.compiler.reset()
    graphs = []
    compiled = torch.compile(step, backend=lambda graph, _: graphs.append(graph) or graph)
    logger = logging.getLogger("torch._dynamo")
    logger.addHandler(caplog.handler)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for number in range(6):
            net.zero_grad()
            net.loss_on(number).backward()
            compiled(torch.ones(2))
    logger.removeHandler(caplog.handler)
    warned = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
    assert (len(graphs), warned) == (2, [])
    assert_moved_alike(net, fit(expected, peer(recipe, expected)), tolerance_of(recipe))


def data_parallel(device, recipe, zero):
    def made(net):
        kind, params, keywords = arguments_for(recipe, net)
        return (
            ZeroRedundancyOptimizer(params, kind, **keywords) if zero else kind(params, **keywords)
        )

    def run(wrapped, optimizer, steps):
        wrapped.loss_on = lambda *batch: Net.loss_on(wrapped, *batch)
        wrapped.head = wrapped.module.head
        return fit(wrapped, optimizer, steps, dist.get_rank(), dist.get_world_size()).module

    net = torch.nn.parallel.DistributedDataParallel(Net().to(device))
    optimizer = made(net.module)
    run(net, optimizer, range(3))
    for rank in range(dist.get_world_size() if zero else 0):
        optimizer.consolidate_state_dict(rank)
        if rank == dist.get_rank():
            saved = copy.deepcopy(optimizer.state_dict())
    if not zero:
        saved = copy.deepcopy(optimizer.state_dict())
    again = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(net.module))
    resumed = made(again.module)
    resumed.load_state_dict(saved)

    expected = Net().to(device)
    fit(expected, peer(recipe, expected))
    assert_moved_alike(run(net, optimizer, range(3, 6)), expected, tolerance_of(recipe))
    assert_moved_alike(run(again, resumed, range(3, 6)), net.module, 0)


@every_recipe
@pytest.mark.parametrize("zero", [False, True], ids=["DDP", "ZeRO"])
def test_data_parallel_trains_and_resumes(recipe, zero, device, ranks):
    ranks.run(2 if device == "cpu" else 1, device, data_parallel, recipe, zero)


def clip_under_zero(device):
    values = [torch.zeros(1, device=device, requires_grad=True) for _ in range(2)]
    for slopes, expected in (((3.0, 4.0), [-0.6, -0.8]), ((3.0, torch.nan), [-0.6, -0.8])):
        optimizer = ZeroRedundancyOptimizer(
            values, Optimizer, algorithm="sgd", lr=1, max_grad_norm=1
        )
        for value, slope in zip(values, slopes, strict=True):
            value.grad = torch.full_like(value, slope)
        optimizer.step()
        assert [value.item() for value in values] == pytest.approx(expected)


def test_zero_clips_and_skips_by_the_norm_over_all_ranks(device, ranks):
    ranks.run(2, device, clip_under_zero)
