"""Measures stepping in the backward pass: ms on small tensors, and memory on distilgpt2."""

import argparse
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any

import gradstep.torch
import torch
import transformers
from python_memory import in_new_process, peak_of
from python_steps import Row, main, medians_of


def time_hooks(rounds: int) -> dict[str, float]:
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
        "PyTorch, an optimizer for each": timer(lambda params: one_for_each(params, None)),
        "PyTorch, a fused one for each": timer(lambda params: one_for_each(params, True)),
    }
    return medians_of(timers, rounds, 5)


def most_allocated_by(work: Callable[[], object]) -> int:
    """The peak of the bytes that PyTorch's tensors take, over what they took before."""
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    recorded: Any = profile.profiler
    events = sorted(recorded.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(int(each.nbytes()) for each in events if each.name() == "[memory]"))


def bytes_of(tensors: Iterable[torch.Tensor]) -> int:
    return sum(each.nbytes for each in tensors)


def measure(name: str) -> dict[str, float]:
    # Where oneDNN emulates bfloat16, it takes float buffers, which would count as gradients.
    torch.backends.mkldnn.set_flags(False)
    is_ours = name.startswith("gradstep")
    # These are the shapes of distilgpt2.
    config = transformers.GPT2Config(n_layer=6, tie_word_embeddings="untied" not in name)
    model = transformers.AutoModelForCausalLM.from_config(config).to(
        torch.bfloat16 if is_ours else torch.float32
    )
    params = list(model.parameters())
    optimizer: torch.optim.Optimizer = torch.optim.AdamW(params, fused=True)
    if is_ours:
        optimizer = ours = gradstep.torch.AdamW(params, state_storage="8-bit")
        ours.step_in_backward("backward" in name)
    tokens = torch.randint(config.vocab_size, (1, 4))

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
    return {
        "weights and state, bytes a parameter": kept / count,
        "gradients, bytes a parameter": gradients / count,
        "gradients ÷ largest tensor": gradients / max(param.nbytes for param in params),
        "process, MB": peak,
    }


def rows(flags: argparse.Namespace) -> Iterator[Row]:
    yield "300 tensors of 1K", time_hooks(flags.rounds or 9)
    for name in (
        "PyTorch, mixed precision",
        "gradstep",
        "gradstep, in backward",
        "gradstep, in backward, untied",
    ):
        yield in_new_process(measure, name)


if __name__ == "__main__":
    main(rows, __doc__, ["cpu"])
