"""Stepping during the backward pass: its time on small tensors, and its memory on distilgpt2."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

import gradstep.torch
import torch
import transformers
from python_memory import peak_of
from python_steps import medians_of, show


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


def most_allocated_by(work: Callable[[], object]) -> int:
    """The peak of the bytes that PyTorch's tensors take, over what they took before."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    recorded: Any = profile.profiler
    events = sorted(recorded.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(int(each.nbytes()) for each in events if each.name() == "[memory]"))


def bytes_of(tensors: Iterable[torch.Tensor]) -> int:
    return sum(each.nbytes for each in tensors)


def measure(name: str) -> None:
    is_ours = name.startswith("gradstep")
    config = transformers.AutoConfig.from_pretrained(
        "distilbert/distilgpt2", tie_word_embeddings="untied" not in name
    )
    model = transformers.AutoModelForCausalLM.from_config(config).to(
        torch.bfloat16 if is_ours else torch.float32
    )
    params = list(model.parameters())
    optimizer: torch.optim.Optimizer = torch.optim.AdamW(params, fused=True)
    if is_ours:
        optimizer = ours = gradstep.torch.AdamW(params, state_storage="8-bit")
        ours.step_in_backward("backward" in name)
    tokens = torch.randint(config.vocab_size, (1, 16))

    def step() -> int:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=not is_ours):
            loss = model(tokens, labels=tokens).loss
        most = most_allocated_by(loss.backward)
        optimizer.step()
        return most

    step()
    gradients, peak = step(), peak_of(step)
    count = sum(param.numel() for param in params)
    kept = bytes_of(params) + bytes_of(
        each for entries in optimizer.state.values() for each in entries.values()
    )
    print(
        f"{name}: weights and state {kept / count:.2f} bytes a parameter; gradients at most"
        f" {gradients / count:.2f}, or {gradients / max(param.nbytes for param in params):.2f}"
        f" of the largest tensor; process {peak:.0f} MB"
    )


if __name__ == "__main__":
    time_hooks()
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # so that glibc gives freed tensors back
    for contender in (
        "PyTorch, mixed precision",
        "gradstep",
        "gradstep, in backward",
        "gradstep, in backward, untied",
    ):
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(contender,))
        process.start()
        process.join()
        if process.exitcode != 0:
            raise SystemExit(process.exitcode)
