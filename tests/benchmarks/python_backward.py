"""Stepping during the backward pass: its time on small tensors, and its memory on distilgpt2."""

import multiprocessing
import os
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import gradstep.torch
import torch
import transformers
from python_memory import peak_of
from python_steps import medians_of, show
from torch.utils._python_dispatch import TorchDispatchMode


def time_hooks() -> None:
    def timer(prepare: Callable[[list[torch.Tensor]], Callable[[], object]]) -> Callable[[], float]:
        params = [torch.randn(1000, requires_grad=True) for _ in range(300)]
        finish = prepare(params)

        def seconds() -> float:
            loss = torch.stack(params).square().sum()
            start = time.perf_counter()
            loss.backward()
            finish()
            return time.perf_counter() - start

        return seconds

    def ours(params: list[torch.Tensor]) -> Callable[[], object]:
        optimizer = gradstep.torch.AdamW(params)
        optimizer.step_in_backward()
        return optimizer.step

    def one_for_each(params: list[torch.Tensor], fused: bool | None) -> Callable[[], object]:
        optimizers = {param: torch.optim.AdamW([param], fused=fused) for param in params}

        def hook(param: torch.Tensor) -> None:
            optimizers[param].step()
            param.grad = None

        for param in params:
            param.register_post_accumulate_grad_hook(hook)
        return lambda: None

    timers = {
        "gradstep": timer(ours),
        "an optimizer for each": timer(lambda params: one_for_each(params, None)),
        "a fused one for each": timer(lambda params: one_for_each(params, True)),
    }
    show("300 x 1K, backward and step", medians_of(timers, 15, 5))


class LiveGradients(TorchDispatchMode):
    """Counts the bytes of live tensors that have a parameter's sizes, and are not parameters."""

    def __init__(self, params: list[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sizes = {tuple(sorted(param.shape)) for param in params}
        self._known = {param.data_ptr() for param in params}
        self._live = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for tensor in result if isinstance(result, tuple) else (result,):
            if isinstance(tensor, torch.Tensor) and tuple(sorted(tensor.shape)) in self._sizes:
                self._note(tensor.untyped_storage())
        return result

    def _note(self, storage: torch.UntypedStorage) -> None:
        if (address := storage.data_ptr()) not in self._known:
            self._known.add(address)
            self._live += storage.nbytes()
            self.peak = max(self.peak, self._live)
            weakref.finalize(storage, self._forget, address, storage.nbytes())

    def _forget(self, address: int, size: int) -> None:
        self._known.remove(address)
        self._live -= size


def bytes_of(tensors: Iterable[torch.Tensor]) -> int:
    return sum(each.nbytes for each in tensors)


def measure(name: str) -> None:
    is_ours = name.startswith("gradstep")
    config = transformers.AutoConfig.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_config(config).to(
        torch.bfloat16 if is_ours else torch.float32
    )
    params = list(model.parameters())
    optimizer: torch.optim.Optimizer = torch.optim.AdamW(params, fused=True)
    if is_ours:
        optimizer = ours = gradstep.torch.AdamW(params, state_storage="8-bit")
        ours.step_in_backward("backward" in name)
    tokens = torch.randint(config.vocab_size, (1, 16))

    def step(watch: Any = None) -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=not is_ours):
            loss = model(tokens, labels=tokens).loss
        with watch or torch.enable_grad():
            loss.backward()
        optimizer.step()

    step()
    peak = peak_of(step)
    step(gradients := LiveGradients(params))
    count = sum(param.numel() for param in params)
    kept = bytes_of(params) + bytes_of(
        each for entries in optimizer.state.values() for each in entries.values()
    )
    print(
        f"{name}: weights and state {kept / count:.2f} bytes a parameter; gradients at most"
        f" {gradients.peak / count:.2f}, or {gradients.peak / max(param.nbytes for param in params):.2f}"
        f" of the largest tensor; process {peak:.0f} MB"
    )


if __name__ == "__main__":
    time_hooks()
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # so that glibc gives freed tensors back
    for contender in ("PyTorch, mixed precision", "gradstep", "gradstep, in backward"):
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(contender,))
        process.start()
        process.join()
        if process.exitcode != 0:
            raise SystemExit(process.exitcode)
