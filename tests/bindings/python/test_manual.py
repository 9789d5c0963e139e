"""The manual's Python. tests/manual/snippets.py copies what lies between the markers."""

import os
import subprocess
import sys
from pathlib import Path

import gradstep.torch
import pytest
import safetensors
import torch
import torch.distributed.checkpoint as dcp
from recipes import Net, assert_moved_alike, fit, peer
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

ROOT = Path(__file__).parents[3]


def assert_prints(program, *launcher):
    source = ROOT / "examples/manual" / program
    command = [ROOT / "tests/manual/prints.sh", source, sys.executable, *launcher, source]
    subprocess.run(command, check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})


def test_the_first_program():
    assert_prints("pytorch.py")


def test_the_program_for_fsdp():
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    assert_prints("fsdp.py", *torchrun, *rendezvous)


def fitted(make):
    net = Net()
    return fit(net, make(net))


def adamw_in_pytorch(net):
    return torch.optim.AdamW(net.parameters(), lr=3e-4)


def test_8_bit_state_and_the_way_back_to_pytorch():
    model = Net()
    # [8-bit]
    optimizer = gradstep.torch.AdamW(model.parameters(), lr=3e-4, state_storage="8-bit")
    # [8-bit]
    fit(model, optimizer, range(3))
    assert optimizer.state[model.hidden.weight]["exp_avg_codes"].element_size() == 1
    # [way-back]
    theirs = torch.optim.AdamW(model.parameters())
    theirs.load_state_dict(optimizer.torch_state_dict())
    # [way-back]
    assert_moved_alike(fit(model, theirs, range(3, 6)), fitted(adamw_in_pytorch), 0.1)


def test_resuming(tmp_path):
    def make():
        net = Net()
        return net, gradstep.torch.AdamW(net.parameters(), lr=3e-4)

    path = tmp_path / "run.pt"
    model, optimizer = make()
    fit(model, optimizer, range(3))
    # [save]
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
    # [save]
    model, optimizer = make()
    # [load]
    saved = torch.load(path)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    # [load]
    assert_moved_alike(fit(model, optimizer, range(3, 6)), fitted(adamw_in_pytorch), 1e-3)


def test_groups():
    model = Net()
    hidden_matrices = [model.hidden.weight]
    the_rest = [*model.first.parameters(), *model.head.parameters()]
    # [groups]
    optimizer = gradstep.torch.Optimizer(
        [{"params": hidden_matrices, "algorithm": "muon", "lr": 0.02}, {"params": the_rest}],
        "adamw",
        lr=3e-3,
        max_grad_norm=1.0,
    )
    # [groups]
    assert_moved_alike(fit(model, optimizer), fitted(lambda net: peer("mixed", net)), 1e-3)


def test_muon_groups():
    layers = {"embed": torch.nn.Embedding(5, 4), "qkv": torch.nn.Linear(4, 12, bias=False)}
    model = torch.nn.ModuleDict(
        {"block": torch.nn.ModuleDict(layers), "head": torch.nn.Linear(4, 5)}
    )
    # [muon-groups]
    groups = gradstep.torch.muon_groups(model)
    print(groups)  # each parameter, what it was taken for, and which algorithm steps it
    optimizer = gradstep.torch.Optimizer(groups, "adamw", lr=3e-4, weight_decay=0.1)
    # [muon-groups]
    weight = layers["qkv"].weight
    [group] = [each for each in optimizer.param_groups if each["algorithm"] == "muon"]
    assert [id(each) for each in group["params"]] == [id(weight)]

    weight.data.zero_()
    weight.grad = torch.eye(12, 4) * torch.arange(1.0, 5)
    theirs = torch.zeros_like(weight)
    theirs.grad = weight.grad.clone()
    torch.optim.Muon([theirs], lr=3e-4, adjust_lr_fn="match_rms_adamw").step()
    optimizer.step()
    torch.testing.assert_close(weight, theirs, rtol=0.1, atol=0)  # PyTorch's runs in bfloat16


def test_prodigy():
    model = torch.nn.Linear(1, 1, bias=False)
    # [prodigy]
    optimizer = gradstep.torch.Optimizer(model.parameters(), "prodigy")
    # [prodigy]
    for _ in range(500):
        model.weight.grad = model.weight.detach() - 300
        optimizer.step()
    assert abs(model.weight.item() - 300) < 0.1


def test_stepping_in_backward():
    model = Net()
    loss = model.loss_on(0)
    # [in-backward]
    optimizer = gradstep.torch.AdamW(model.parameters(), lr=3e-4, adaptive_clip=1.05)
    optimizer.step_in_backward()  # step_in_backward(False) undoes it

    loss.backward()  # steps each parameter, and frees its gradient
    optimizer.step()  # ends the step
    # [in-backward]
    assert all(each.grad is None for each in model.parameters())
    # The size of a gradient hardly changes Adam's first step, so the clip does not show.
    expected = Net()
    assert_moved_alike(model, fit(expected, adamw_in_pytorch(expected), range(1)), 0.02)


def test_reading_a_checkpoint():
    path = ROOT / "tests/data/format-3.safetensors"
    # [read-checkpoint]
    with safetensors.safe_open(path, "pt") as file:
        weights = file.get_tensor("w")
        momentum = file.get_tensor("gradstep/m/w")
        step = int(file.metadata()["gradstep.step"])
    # [read-checkpoint]
    assert (weights.item(), momentum.item(), step) == (pytest.approx(-0.1), 1, 1)


def resume_under_fsdp(_device, path):
    def make():
        net = fully_shard(Net())
        return net, gradstep.torch.AdamW(net.parameters(), lr=3e-4)

    model, optimizer = make()
    fit(model, optimizer, range(3))
    # [fsdp-save]
    weights, state = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": state}, checkpoint_id=path)
    # [fsdp-save]
    model, optimizer = make()
    # [fsdp-load]
    weights, state = get_state_dict(model, optimizer)
    dcp.load({"model": weights, "optimizer": state}, checkpoint_id=path)
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=state)
    # [fsdp-load]
    assert_moved_alike(fit(model, optimizer, range(3, 6)), fitted(adamw_in_pytorch), 1e-3)


def test_resuming_under_fsdp(ranks, tmp_path):
    ranks.run(2, "cpu", resume_under_fsdp, tmp_path)
