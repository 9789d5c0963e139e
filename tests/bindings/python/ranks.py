"""Processes on this machine that run a test's function together."""

import datetime
import multiprocessing
import os
import traceback

import pytest
import torch
import torch.distributed as dist


def serve(rank, size, device, store, pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    if device == "cuda":
        torch.cuda.set_device(rank)
    backend = "nccl" if device == "cuda" else "gloo"
    dist.init_process_group(backend, f"file://{store}", datetime.timedelta(seconds=90), size, rank)
    while job := pipe.recv():
        try:
            job[0](device, *job[1:])
            pipe.send(None)
        except (Exception, pytest.fail.Exception):  # noqa: BLE001 - the test fails with it
            pipe.send(f"rank {rank}: {traceback.format_exc()}")


class Ranks:
    """Starting takes seconds, so the processes stay until a test fails or asks for others."""

    def __init__(self, folders):
        self._folders = folders
        self._kind = None
        self._workers = {}

    def run(self, size, device, function, *arguments):
        """Calls function(device, *arguments) on each rank."""
        if device == "cuda" and torch.cuda.device_count() < size:
            pytest.skip(f"it needs {size} GPUs")
        if self._kind != (size, device):
            self._start(size, device)
        for pipe in self._workers:
            pipe.send((function, *arguments))
        waiting = list(self._workers)
        while waiting:
            for pipe in multiprocessing.connection.wait(waiting):
                waiting.remove(pipe)
                if failure := pipe.recv():
                    self.stop()
                    pytest.fail(failure, pytrace=False)

    def _start(self, size, device):
        self.stop()
        context = multiprocessing.get_context("spawn")
        store = self._folders.mktemp("ranks") / "store"
        for rank in range(size):
            ours, theirs = context.Pipe()
            self._workers[ours] = context.Process(
                target=serve, args=(rank, size, device, store, theirs)
            )
            self._workers[ours].start()
            theirs.close()
        self._kind = size, device

    def stop(self):
        for worker in self._workers.values():
            worker.kill()
            worker.join()
        self._kind, self._workers = None, {}
