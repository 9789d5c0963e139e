"""DTensors, and the collectives that a step on their shards needs."""

import contextlib
import inspect
import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from gradstep._library import AddUp, Error, Exchange, Team
from gradstep.torch._tensors import adopted


def is_distributed(tensor: Any) -> bool:
    # By its attribute, since importing DTensor is slow and some builds lack it.
    return hasattr(tensor, "_local_tensor")


def local(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor)


def part_of(tensor: Any, like: Any) -> Any:
    """What this process would hold of the tensor, if it were placed as `like` is."""
    if not is_distributed(like):
        return tensor.full_tensor() if is_distributed(tensor) else tensor
    mesh, placements = like.device_mesh, like.placements
    if not is_distributed(tensor):
        from torch.distributed.tensor import distribute_tensor

        return local(distribute_tensor(tensor, mesh, placements, src_data_rank=None))
    same = tensor.placements == placements and tensor.device_mesh == mesh
    return local(tensor if same else tensor.redistribute(mesh, placements))


def placed_like(part: Tensor, like: Any) -> Tensor:
    """The inverse of part_of(), for a tensor whose sharded axes are as long as those of `like`."""
    if not is_distributed(like):
        return part
    sharded = {each.dim for each in like.placements if not each.is_replicate()}
    shape = [like.shape[axis] if axis in sharded else size for axis, size in enumerate(part.shape)]
    whole = torch.empty(shape, device="meta")
    # DTensor.from_local() would move a CPU shard to the GPU of its mesh.
    meta = type(like._spec.tensor_meta)(whole.shape, whole.stride(), part.dtype)
    spec = type(like._spec)(like.device_mesh, like.placements, meta)
    placed: Tensor = type(like)(part, spec, requires_grad=False)
    return placed


class Sharding(NamedTuple):
    """The process groups of the mesh dimensions along which a DTensor is cut."""

    groups: tuple[Any, ...]
    by_rows: bool
    #: Where the groups want their tensors.
    device_type: str


def sharding_of(param: Any) -> Sharding | None:
    if not is_distributed(param):
        return None
    cuts = {axis: each for axis, each in enumerate(param.placements) if not each.is_replicate()}
    if not all(hasattr(each, "dim") for each in cuts.values()):
        raise Error(f"gradstep cannot step a parameter with the placements {param.placements}")
    mesh = param.device_mesh
    by_rows = [(type(each).__name__, each.dim) for each in cuts.values()] == [("Shard", 0)]
    return Sharding(tuple(map(mesh.get_group, cuts)), by_rows, mesh.device_type) if cuts else None


def team_of(sharding: Sharding, failures: list[BaseException]) -> Team:
    """No exception can pass through C, so its functions leave theirs in `failures`."""

    def guarded(work: Callable[..., None]) -> Callable[..., int]:
        def run(_context: None, *arguments: Any) -> int:
            try:
                work(*arguments)
            except BaseException as failure:  # noqa: BLE001 - Core.call raises it
                failures.append(failure)
            return len(failures)

        return run

    # Under CPUOffloadPolicy the shards are on the CPU and the mesh on a GPU. Otherwise to() and
    # copy_() do nothing.
    def add_up(managed: int) -> None:
        row = adopted(managed)
        staged = row.to(sharding.device_type)
        for group in sharding.groups:
            dist.all_reduce(staged, group=group)
        row.copy_(staged)

    def exchange(sent: int, sent_counts: Sequence[int], to: int, counts: Sequence[int]) -> None:
        source, received = adopted(sent).to(sharding.device_type), adopted(to)
        staged = received if received.device == source.device else source.new_empty(len(received))
        dist.all_to_all_single(
            staged, source, counts[:size], sent_counts[:size], sharding.groups[0]
        )
        received.copy_(staged)

    rank, size = 0, 1
    for group in sharding.groups:
        rank, size = rank * group.size() + group.rank(), size * group.size()
    functions = AddUp(guarded(add_up)), Exchange(guarded(exchange))
    return Team(rank, size, sharding.by_rows, None, *functions)


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """A handler that raised on the way into a team's function would have it skip a collective."""
    arrived: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {each: signal.getsignal(each) for each in (range(1, 32) if is_main else ())}
    handlers = {each: handler for each, handler in handlers.items() if callable(handler)}
    try:
        for each in handlers:
            signal.signal(each, lambda number, _: arrived.append(number))
        yield
    finally:
        for each, handler in handlers.items():
            signal.signal(each, handler)
        for number in arrived:
            signal.raise_signal(number)


def largest_over(sharding: Sharding, norm: float) -> float:
    largest = torch.tensor(
        math.inf if math.isnan(norm) else norm, dtype=torch.float64, device=sharding.device_type
    )
    for group in sharding.groups:
        dist.all_reduce(largest, dist.ReduceOp.MAX, group)
    return largest.item()


def is_flattened(param: Tensor) -> bool:
    """Whether the first FSDP has cut it, of which a plain tensor shows nothing else."""
    marked = hasattr(param, "_fsdp_flattened") or hasattr(param, "_is_flat_param")
    return marked and dist.get_world_size() > 1


def norm_over_zero_ranks() -> Callable[[float], float] | None:
    """If a ZeroRedundancyOptimizer is making this optimizer: turns a rank's norm into all ranks'.

    It gives each rank's optimizer some of the parameters, and no hint that there are others.
    """
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "_init_local_optimizer":
        frame = frame.f_back
    if frame is None:
        return None
    wrapper = frame.f_locals["self"]
    group, device = wrapper.process_group, wrapper._default_device

    def over_ranks(norm: float) -> float:
        norms = torch.zeros(dist.get_world_size(group), dtype=torch.float64, device=device)
        norms[dist.get_rank(group)] = norm
        dist.all_reduce(norms, group=group)
        return math.hypot(*norms.tolist())

    return over_ranks
