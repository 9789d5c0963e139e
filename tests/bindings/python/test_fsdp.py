"""FSDP2 and other DTensors, against one process."""

import copy
import signal
from unittest import mock

import gradstep.torch
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from gradstep.torch import Optimizer
from recipes import RECIPES, Net, assert_moved_alike, fit, ours, peer, tolerance_of
from runs import general
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

# On 2 or 3 ranks these leave uneven shards, empty ones, and ones that begin at an odd element.
SHAPES = [(67, 131), (1, 9), (2, 5), (2, 5), (2, 5), (2, 5), (4, 3, 2, 2), (7,), (1,)]
STORAGES = {
    "double": (torch.float64, {}),
    "float": (torch.float32, {}),
    "bfloat16 state": (torch.float32, {"state_storage": "bfloat16"}),
    "8-bit": (torch.bfloat16, {"state_storage": "8-bit"}),
    "float16": (torch.float16, {}),
    "stochastic": (torch.bfloat16, {"rounding": "stochastic"}),
}
_MESHES = {}


def mesh_of(device, *shape):
    """Making one makes process groups, which is slow."""
    if shape not in _MESHES:
        names = ("replicate", "shard")[-len(shape) :]
        _MESHES[shape] = init_device_mesh(device, shape, mesh_dim_names=names)
    return _MESHES[shape]


def noise(shape, seed, like):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(like)


def model_of(device, dtype, mesh=None, shapes=SHAPES):
    like = torch.empty((), dtype=dtype, device=device)
    model = torch.nn.Module()
    for index, shape in enumerate(shapes):
        model.register_parameter(f"p{index}", torch.nn.Parameter(noise(shape, index, like)))
    return model if mesh is None else fully_shard(model, mesh=mesh)


def placed(tensor, param):
    if not isinstance(param, DTensor):
        return tensor
    return distribute_tensor(tensor, param.device_mesh, param.placements, src_data_rank=None)


def whole(params):
    return [param.full_tensor() if isinstance(param, DTensor) else param for param in params]


def made(algorithm, params, **keywords):
    """Beside the algorithms, "cautious" is AdamW's, and "stacks" is NorMuon with a matrix for each first index."""
    if algorithm == "prodigy":
        return general(params, algorithm, d0=0.01, d_coef=30, **keywords)
    if algorithm == "cautious":
        return general(params, "adamw", lr=0.05, cautious=True, **keywords)
    if algorithm not in ("normuon", "stacks"):
        return general(params, algorithm, lr=0.05, **keywords)
    # The rows of a vector would cross the ranks.
    groups = [
        {"params": [each], "algorithm": "normuon" if each.ndim > 1 else "sgd"} for each in params
    ]
    for group, each in zip(groups, params, strict=True):
        if algorithm == "stacks" and len(each) % 2 == 0:
            group["matrices"] = len(each)
    return Optimizer(groups, lr=0.05, **keywords)


def train(optimizer, params, steps):
    """One parameter rests in step 1. Step 2 has a NaN, in one rank's shard."""
    for step in steps:
        for index, param in enumerate(params):
            grad = noise(param.shape, 100 * step + index, param.dtype).to(param.device)
            if step == 2 and index == 0 and optimizer.max_grad_norm:
                grad[-1, -1] = torch.nan
            param.grad = None if (step, index) == (1, 3) else placed(grad, param)
        optimizer.step()


def steps_as_one_process(device, shape, storage):
    dtype, options = STORAGES[storage]
    for algorithm in (*gradstep.torch.algorithms(), "cautious", "stacks"):
        runs = []
        for mesh in (mesh_of(device, *shape), None):
            params = list(model_of(device, dtype, mesh).parameters())
            optimizer = made(algorithm, params, max_grad_norm=50, **options)
            train(optimizer, params, range(4))
            assert optimizer.state[params[0]]["step"] == 3
            runs.append((whole(params), optimizer.grad_norm))
        (sharded, norm), (expected, expected_norm) = runs
        assert norm == pytest.approx(expected_norm, rel=1e-6)
        # A sum in another order may tip the rounding of a few elements, or of their state.
        start = model_of(device, dtype).parameters()
        tolerance = {"double": 1e-11, "float": 1e-4}.get(storage, 0.01)
        for mine, theirs, first in zip(sharded, expected, start, strict=True):
            error, moved = (mine - theirs).double().norm(), (theirs - first).double().norm()
            assert error <= tolerance * moved, (algorithm, first.shape, error, moved)
        assert not torch.equal(expected[0], model_of(device, dtype).p0), algorithm


def trains_as_its_peer(device, shape, recipe, offload=False):
    net, expected = Net().to(device), Net().to(device)
    options = {"offload_policy": CPUOffloadPolicy()} if offload else {}
    for module in (net.hidden, net):
        fully_shard(module, mesh=mesh_of(device, *shape), **options)
    optimizer = ours(recipe, net)
    fit(net, optimizer, range(6), dist.get_rank(), dist.get_world_size())
    assert_moved_alike(net, fit(expected, peer(recipe, expected)), tolerance_of(recipe))


def collectives_are_few(device):
    def count(tensors):
        params = list(
            model_of(device, torch.float32, mesh_of(device, 2), [(5, 4)] * tensors).parameters()
        )
        thirds = [
            {"params": params[i::3], "algorithm": name}
            for i, name in enumerate(("lamb", "adafactor", "muon"))
        ]
        with (
            mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as sums,
            mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchanges,
        ):
            train(Optimizer(thirds, max_grad_norm=1), params, [0])
        return sums.call_count, exchanges.call_count

    assert count(3) == count(30) == (4, 2)


def a_failed_collective_is_raised(device):
    params = list(model_of(device, torch.float32, mesh_of(device, 2)).parameters())
    with (
        mock.patch.object(dist, "all_reduce", side_effect=TimeoutError),
        pytest.raises(TimeoutError),
    ):
        train(Optimizer(params, max_grad_norm=1), params, [0])


def an_interrupt_waits_for_the_step(device):
    params = list(model_of(device, torch.float32, mesh_of(device, 2), [(4000, 2000)]).parameters())
    optimizer = Optimizer(params, "lamb", betas=(0.5, 0.5))
    params[0].grad = torch.ones_like(params[0])
    optimizer.step()
    all_reduce = dist.all_reduce

    def interrupted(*arguments, **keywords):
        signal.raise_signal(signal.SIGINT)
        all_reduce(*arguments, **keywords)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with mock.patch.object(dist, "all_reduce", interrupted), pytest.raises(KeyboardInterrupt):
        optimizer.step()
    entries = optimizer.state[params[0]]
    assert entries["step"] == 2
    assert (entries["exp_avg"].to_local() == 0.75).all()


def ranks_stay_in_step_beside_a_plain_tensor(device):
    [sharded] = model_of(device, torch.float32, mesh_of(device, 2), [(4, 4)]).parameters()
    plain = torch.ones(2, 2, device=device)
    optimizer = Optimizer([sharded, plain], "lars", max_grad_norm=1)
    train(optimizer, [sharded, plain], [0])
    plain.grad.fill_(torch.nan if dist.get_rank() == 0 else 1)
    optimizer.step()
    plain.grad = None
    if dist.get_rank() == 0:
        optimizer.state[plain] = copy.deepcopy(optimizer.state[plain])
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as sums:
        optimizer.step()
    assert (optimizer.state[sharded]["step"], sums.call_count) == (2, 2)


def a_scaler_skips_on_all_ranks(device):
    params = list(model_of(device, torch.float32, mesh_of(device, 2)).parameters())
    before = whole(params)
    for fused in (False, True):
        scaler = torch.amp.GradScaler(device)
        scaler.scale(torch.ones((), device=device))
        for param in params:
            param.grad = torch.ones_like(param)
        params[0].grad.to_local().fill_(torch.inf if dist.get_rank() == 1 else 1)
        scaler.step(gradstep.torch.AdamW(params, fused=fused))
        torch.testing.assert_close(whole(params), before, rtol=0, atol=0)


def other_placements(device):
    mesh = mesh_of(device, 2, 2)
    layouts = [(Shard(0), Shard(1)), (Replicate(), Shard(1)), (Replicate(), Replicate()), None]
    wholes = [noise((65, 67), seed, torch.float64).to(device) for seed in range(len(layouts))]
    runs = []
    for sharded in (True, False):
        params = [
            distribute_tensor(each, mesh, layout, src_data_rank=None).clone()
            if sharded and layout
            else each.clone()
            for each, layout in zip(wholes, layouts, strict=True)
        ]
        optimizer = Optimizer(params, "lamb", max_grad_norm=1, eps=0.1)
        train(optimizer, params, range(4))
        # Sequence parallelism leaves the gradient of a replicated tensor as a sum yet to be taken.
        quarter = torch.ones_like(wholes[2])
        params[2].grad = (
            DTensor.from_local(quarter, mesh, [Partial()] * 2) if sharded else 4 * quarter
        )
        optimizer.step()
        runs.append(whole(params))
    torch.testing.assert_close(*runs, rtol=0, atol=1e-12)

    for algorithm, layout, words in (
        ("muon", layouts[1], r"muon.*Shard\(dim=1\)"),
        ("adafactor", layouts[0], r"adafactor.*Shard\(dim=1\)"),
        ("sgd", (Partial(), Replicate()), "Partial"),
    ):
        param = DTensor.from_local(torch.ones(2, 2, device=device), mesh, layout)
        param.grad = param.clone()
        with pytest.raises(gradstep.Error, match=words):
            Optimizer([param], algorithm).step()


def cpu_shards_under_a_gpu_mesh(_device):
    """The mesh only claims to be a GPU's, so what goes to its collectives is caught on the way."""
    mesh = DeviceMesh.from_group(dist.group.WORLD, "cpu")
    values = [noise((6, 40), 0, torch.bfloat16) for _ in range(2)]
    values[0] = distribute_tensor(values[0], mesh, [Shard(0)], src_data_rank=None).clone()
    staged = []
    to = torch.Tensor.to

    def to_gpu(tensor, *target, **options):
        if target != ("cuda",):
            return to(tensor, *target, **options)
        staged.append(tensor.clone())
        return staged[-1]

    grad = noise((6, 40), 1, torch.bfloat16)
    for value in values:
        value.grad = placed(grad, value)
    with (
        mock.patch.object(DeviceMesh, "device_type", "cuda"),
        mock.patch.object(torch.Tensor, "to", to_gpu),
    ):
        optimizers = [Optimizer([value], "muon", lr=0.5, max_grad_norm=1) for value in values]
        for optimizer in optimizers:
            optimizer.step()
    assert len(staged) == 3
    assert optimizers[0].state[values[0]]["momentum_buffer"].device.type == "cpu"
    torch.testing.assert_close(*whole(values), rtol=0, atol=0)


CHECKPOINTED = [
    (algorithm, storage)
    for algorithm in (
        "adamw",
        "muon",
        "adafactor",
        "rowwise_adagrad",
        "nadam",
        "stacks",
        "prodigy",
        "schedule_free_adamw",
    )
    for storage in ("float", "8-bit", "stochastic")
]


def checkpointed(device, algorithm, storage, sharded=True):
    dtype, options = STORAGES[storage]
    model = model_of(device, dtype, mesh_of(device, dist.get_world_size()) if sharded else None)
    optimizer = made(algorithm, list(model.parameters()), **options)
    return model, optimizer, list(model.parameters())


def save(device, folder):
    for algorithm, storage in CHECKPOINTED:
        model, optimizer, params = checkpointed(device, algorithm, storage)
        train(optimizer, params, range(3))
        for name in ("trained", "evaluated")[: 1 + algorithm.startswith("schedule")]:
            saved = dict(
                zip(("model", "optimizer"), states.get_state_dict(model, optimizer), strict=True)
            )
            dcp.save(saved, checkpoint_id=folder / f"{algorithm} {storage} {name}")
            optimizer.eval()


def resume(device, folder):
    for path in sorted(folder.iterdir()):
        algorithm, storage, name = path.name.split()
        model, optimizer, params = checkpointed(device, algorithm, storage)
        before = whole(params)
        weights, state = states.get_state_dict(model, optimizer)
        torch.testing.assert_close(whole(params), before, rtol=0, atol=0)
        dcp.load({"model": weights, "optimizer": state}, checkpoint_id=path)
        states.set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=state)
        optimizer.train()
        train(optimizer, params, range(3, 6))

        _, unbroken, expected = checkpointed(device, algorithm, storage, sharded=False)
        train(unbroken, expected, range(6))
        is_exact = name == "trained" and algorithm in ("adamw", "nadam", "schedule_free_adamw")
        places = 0 if is_exact else 2 * torch.finfo(params[0].dtype).eps
        torch.testing.assert_close(
            whole(params),
            expected,
            rtol=places,
            atol=places,
            msg=lambda text, path=path: f"{path.name}: {text}",
        )


def full_state_moves_between_one_process_and_many(device):
    options = states.StateDictOptions(full_state_dict=True)
    model, optimizer, params = checkpointed(device, "adamw", "8-bit")
    plain_model, plain, plain_params = checkpointed(device, "adamw", "8-bit", sharded=False)
    train(optimizer, params, range(2))
    weights, state = states.get_state_dict(model, optimizer, options=options)
    states.set_state_dict(plain_model, plain, model_state_dict=weights, optim_state_dict=state)
    optimizer.load_state_dict(copy.deepcopy(plain.state_dict()))
    assert optimizer.state[params[0]]["exp_avg_codes"].shape == params[0].shape
    _, unbroken, expected = checkpointed(device, "adamw", "8-bit", sharded=False)
    train(unbroken, expected, range(4))
    for each, own in ((optimizer, params), (plain, plain_params)):
        train(each, own, range(2, 4))
        torch.testing.assert_close(whole(own), expected, rtol=0, atol=0)
    moment = optimizer.torch_state_dict()["state"][0]["exp_avg"].full_tensor().cpu()
    assert torch.equal(moment, unbroken.torch_state_dict()["state"][0]["exp_avg"])


def prodigy_is_refused_a_model_in_pieces(device):
    [sharded] = model_of(device, torch.float32, mesh_of(device, 2), [(4, 4)]).parameters()
    params = [sharded, torch.ones(2, 2, device=device)]
    with pytest.raises(gradstep.Error, match="prodigy sums over the whole model"):
        train(Optimizer(params, "prodigy"), params, [0])
    with pytest.raises(gradstep.Error, match="prodigy needs the whole model"):
        ZeroRedundancyOptimizer([params[1], params[1].clone()], Optimizer, algorithm="prodigy")


def the_first_fsdp_is_refused_a_clip(device):
    value = torch.zeros(2, device=device)
    value.grad, value._fsdp_flattened = torch.ones_like(value), True
    with pytest.raises(gradstep.Error, match="only this rank's shards"):
        Optimizer([value], max_grad_norm=1).step()


# The scope keeps the tests of one mesh together, since processes are slow to start.
@pytest.mark.parametrize("shape", [(1,), (2,), (3,), (2, 2)], ids=str, scope="class")
class TestOnAMesh:
    @pytest.mark.parametrize("storage", STORAGES)
    def test_every_algorithm_steps_as_one_process(self, shape, storage, device, ranks):
        ranks.run(torch.Size(shape).numel(), device, steps_as_one_process, shape, storage)

    @pytest.mark.parametrize("recipe", RECIPES)
    def test_a_network_trains_as_under_its_peer(self, shape, recipe, device, ranks):
        ranks.run(torch.Size(shape).numel(), device, trains_as_its_peer, shape, recipe)


def test_other_placements_are_stepped_or_refused_by_name(device, ranks):
    ranks.run(4, device, other_placements)


@pytest.mark.parametrize(
    "check",
    [
        collectives_are_few,
        a_failed_collective_is_raised,
        an_interrupt_waits_for_the_step,
        ranks_stay_in_step_beside_a_plain_tensor,
        a_scaler_skips_on_all_ranks,
        full_state_moves_between_one_process_and_many,
        the_first_fsdp_is_refused_a_clip,
        prodigy_is_refused_a_model_in_pieces,
    ],
)
def test_on_two_ranks(check, device, ranks):
    ranks.run(2, device, check)


def test_cpu_shards_are_staged_for_a_mesh_on_another_device(ranks):
    ranks.run(2, "cpu", cpu_shards_under_a_gpu_mesh)


def test_a_checkpoint_of_two_ranks_resumes_on_three(device, ranks, tmp_path):
    sizes = (2, 3) if device == "cpu" or torch.cuda.device_count() >= 3 else (1, 1)
    ranks.run(sizes[0], device, save, tmp_path)
    ranks.run(sizes[1], device, resume, tmp_path)


@pytest.mark.parametrize("recipe", ["AdamW", "Adafactor", "mixed"])
def test_cpu_offload(recipe, device, ranks):
    if device == "cpu":
        pytest.skip("offloading is from a GPU")
    ranks.run(1, device, trains_as_its_peer, (1,), recipe, True)
