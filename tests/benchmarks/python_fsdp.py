"""Times a clipped AdamW step on GPT-2 small under FSDP2, in ms.

On the CPU there are two ranks of one thread. On GPUs there is one for each, up to two.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.queues import SimpleQueue

import gradstep.torch
import torch
import torch.distributed as dist
from python_steps import GPT2_SMALL, Row, main, medians_of
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def run(
    rank: int, ranks: int, device: str, rounds: int, store: str, results: "SimpleQueue[Row]"
) -> None:
    torch.set_num_threads(1)
    if device == "cuda":
        torch.cuda.set_device(rank)
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{store}", world_size=ranks, rank=rank)
    mesh = init_device_mesh(device, (ranks,))

    def sharded() -> list[torch.nn.Parameter]:
        model = torch.nn.Module()
        for index, shape in enumerate(GPT2_SMALL):
            model.register_parameter(
                f"p{index}", torch.nn.Parameter(torch.randn(shape, device=device))
            )
        fully_shard(model, mesh=mesh)
        return list(model.parameters())

    def timer(params: list[torch.nn.Parameter], step: Callable[[], object]) -> Callable[[], float]:
        def wait() -> None:
            dist.all_reduce(token := torch.zeros(1, device=device))
            token.item()

        def seconds() -> float:
            for param in params:
                param.grad = torch.ones_like(param)
            wait()
            start = time.perf_counter()
            step()
            wait()
            return time.perf_counter() - start

        return seconds

    mine, theirs = sharded(), sharded()
    ours, fused = gradstep.torch.AdamW(mine, max_grad_norm=1), torch.optim.AdamW(theirs, fused=True)
    timers = {
        "gradstep": timer(mine, ours.step),
        "PyTorch, clip and fused": timer(
            theirs, lambda: (torch.nn.utils.clip_grad_norm_(theirs, 1), fused.step())
        ),
    }
    medians = medians_of(timers, rounds)
    if rank == 0:
        results.put((f"GPT-2 small, clipped, FSDP2 on {ranks} ranks", medians))
    dist.destroy_process_group()


def rows(flags: argparse.Namespace) -> Iterator[Row]:
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    ranks = min(2, torch.cuda.device_count()) if flags.device == "cuda" else 2
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        arguments = (ranks, flags.device, flags.rounds or 9, f"{folder}/store", results)
        torch.multiprocessing.spawn(run, arguments, ranks)  # type: ignore[attr-defined, no-untyped-call]
    yield results.get()


if __name__ == "__main__":
    main(rows, __doc__)
