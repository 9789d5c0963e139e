"""Peak memory of saving and loading AdamW's state for distilgpt2, above that of a step.

Each contender has a process of its own, and the figures are of its resident memory on Linux.
"""

import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gradstep.torch
import torch
import transformers

CONTENDERS: dict[str, tuple[Callable[..., torch.optim.Optimizer], torch.dtype]] = {
    "PyTorch, fused": (partial(torch.optim.AdamW, fused=True), torch.float32),
    "gradstep": (gradstep.torch.AdamW, torch.float32),
    "gradstep, 8-bit": (partial(gradstep.torch.AdamW, state_storage="8-bit"), torch.float32),
    "gradstep, 8-bit on bfloat16": (
        partial(gradstep.torch.AdamW, state_storage="8-bit"),
        torch.bfloat16,
    ),
}


def peak_of(work: Callable[[], object]) -> float:
    """In MB."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    work()
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


def measure(name: str) -> None:
    make, dtype = CONTENDERS[name]
    config = transformers.AutoConfig.from_pretrained("distilbert/distilgpt2")
    params = list(transformers.AutoModelForCausalLM.from_config(config).to(dtype).parameters())
    for param in params:
        param.grad = torch.randn_like(param)
    optimizer = make(params)

    def resume(path: Path) -> None:
        optimizer.load_state_dict(torch.load(path))
        optimizer.step()

    optimizer.step()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "state.pt"
        step = peak_of(optimizer.step)
        save = peak_of(lambda: torch.save(optimizer.state_dict(), path))
        reload = peak_of(lambda: resume(path))
        optimizer = make(params)
        load = peak_of(lambda: resume(path))
        size = path.stat().st_size / sum(param.numel() for param in params)
    print(
        f"{name}: step {step:.0f} MB; save {save - step:+.0f}, load {load - step:+.0f},"
        f" load over live state {reload - step:+.0f}; file {size:.2f} bytes a parameter"
    )


if __name__ == "__main__":
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # so that glibc gives freed tensors back
    for contender in CONTENDERS:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(contender,))
        process.start()
        process.join()
        if process.exitcode != 0:
            raise SystemExit(process.exitcode)
