"""The package as a part of a process."""

import gc
import importlib.metadata
import subprocess
import sys
import threading
import time
import weakref
from ctypes import c_char_p

import gradstep.torch
import pytest
import torch
from gradstep._library import library
from gradstep.torch import _tensors


def output_of(program):
    result = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_its_version_is_the_librarys():
    library().gradstep_version.restype = c_char_p
    assert library().gradstep_version().decode() == importlib.metadata.version("gradstep")


def test_it_shares_pytorchs_openmp_runtime_and_threads():
    program = r"""
import gradstep, os, re, torch
def census():
    runtimes = set(re.findall(r"\S*/lib[gi]?omp\S*", open("/proc/self/maps").read()))
    return len(runtimes), len(os.listdir("/proc/self/task"))
torch.set_num_threads(3)
value = torch.ones(1024, 1024, requires_grad=True)
value.grad = value.detach() @ value.detach() + 1
before = census()
import gradstep.torch
for algorithm in ("adamw", "muon"):
    gradstep.torch.Optimizer([value], algorithm).step()
print(before[0], before == census())
"""
    assert output_of(program) == ["1", "True"]


def test_it_calls_openblas_whichever_blas_came_first(tmp_path):
    source = "float cblas_sdot() { __builtin_trap(); } void cblas_sgemm() { __builtin_trap(); }"
    other = tmp_path / "libother.so"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", other], input=source, text=True, check=True)
    program = f"""
import ctypes, torch
ctypes.CDLL("{other}", ctypes.RTLD_GLOBAL)
import gradstep.torch
value = torch.zeros(4, 4)
value.grad = torch.eye(4)
optimizer = gradstep.torch.Optimizer([value], "muon", max_grad_norm=9)
optimizer.step()
print(optimizer.grad_norm, value[0, 0].item() < 0)
"""
    assert output_of(program) == ["2.0", "True"]


def test_a_subclass_that_overrides_step_has_its_hooks_run_once():
    program = """
import gradstep.torch, torch
class Mine(gradstep.torch.AdamW):
    def step(self, closure=None):
        return super().step(closure)
optimizer = Mine([torch.zeros(1)])
optimizer.register_step_post_hook(lambda *_: print("hook"))
optimizer.step()
"""
    assert output_of(program) == ["hook"]


def test_a_step_releases_the_gil():
    value = torch.zeros(2048, 1024, requires_grad=True)
    value.grad = torch.ones_like(value)
    optimizer = gradstep.torch.Optimizer([value], "muon")
    optimizer.step()
    momentum = optimizer.state[value]["momentum_buffer"].numpy()
    weights = value.detach().numpy()
    before = momentum[0, 0], weights[0, 0]
    # Muon writes its momentum long before its weights. Only a free GIL lets us see in between.
    thread = threading.Thread(target=optimizer.step)
    thread.start()
    seen = False
    while thread.is_alive() and not seen:
        seen = momentum[0, 0] != before[0] and weights[0, 0] == before[1]
        time.sleep(0)
    thread.join()
    assert seen


def test_state_outlives_its_optimizer_and_nothing_else_does():
    value = torch.zeros(100_000, requires_grad=True)
    value.grad = torch.ones_like(value)
    optimizer = gradstep.torch.SGD([value], momentum=0.5)
    optimizer.step()
    momentum = optimizer.state[value]["momentum_buffer"]
    watched = weakref.ref(value)
    del optimizer, value
    gc.collect()
    assert watched() is None
    assert momentum.sum() == 100_000


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU is tested with a build that has CUDA")
def test_a_build_for_the_cpu_alone_says_how_to_get_one_for_a_gpu(monkeypatch):
    monkeypatch.setitem(_tensors._DEVICES, "cpu", _tensors._DEVICES["cuda"])
    value = torch.zeros(3)
    value.grad = torch.ones(3)
    with pytest.raises(gradstep.Error, match=r"built without CUDA.*nvcc.*pip install"):
        gradstep.torch.AdamW([value]).step()
    assert not value.any()


def test_a_newcomers_slips_are_named_at_once():
    model = torch.nn.Linear(2, 2)
    with pytest.raises(gradstep.Error, match="None for no clip"):
        gradstep.torch.AdamW(model.parameters(), max_grad_norm=0)
    with pytest.raises(gradstep.Error, match="the model itself"):
        gradstep.torch.muon_groups(model.parameters())
    assert "state_storage:" in gradstep.torch.AdamW.__doc__
