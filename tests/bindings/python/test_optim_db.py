"""PyTorch's own cases: each configuration and each bad input that it lists for our classes."""

import copy
import warnings

import gradstep.torch
import pytest
import torch
from runs import NAMES, params_of, train
from torch.testing._internal import common_optimizers as common

INFOS = [info for info in common.optim_db if info.name in NAMES]
DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def refusal(kwargs):
    """The argument that gradstep refuses by name, if there is one."""
    if kwargs.get("adjust_lr_fn") == "spectral_unclamped":
        return "adjust_lr_fn"
    return "differentiable" if kwargs.get("differentiable") else None


def configurations():
    for info in INFOS:
        dtypes = [torch.float32, torch.float64] + [torch.complex64] * info.supports_complex
        for device, dtype in ((device, dtype) for device in DEVICES for dtype in dtypes):
            inputs = common._get_optim_inputs_including_global_cliquey_kwargs(device, dtype, info)
            for case in inputs:
                marks = []
                if refused := refusal(case.kwargs):
                    marks.append(
                        pytest.mark.xfail(raises=gradstep.Error, reason=refused, strict=True)
                    )
                name = f"{info.name}-{device}-{dtype}-{case.desc}"
                yield pytest.param(info, device, dtype, case.kwargs, id=name, marks=marks)


def made(kind, device, dtype, kwargs):
    generator = torch.Generator().manual_seed(0)
    shapes = [(6, 5), (3, 8)] if kind.__name__ == "Muon" else [(6, 5), (2, 3, 4), (7,)]
    params = [torch.randn(shape, dtype=dtype, generator=generator).to(device) for shape in shapes]
    return kind([param.requires_grad_() for param in params], **copy.deepcopy(kwargs))


@pytest.mark.parametrize(("info", "device", "dtype", "kwargs"), list(configurations()))
def test_configuration(info, device, dtype, kwargs):
    ours = made(getattr(gradstep.torch, info.name), device, dtype, kwargs)
    # The reference is PyTorch's plain loop, since its fused kernels refuse complex numbers.
    plain = {key: value for key, value in kwargs.items() if key not in ("foreach", "fused")}
    theirs = made(info.optim_cls, device, dtype, plain)
    start = copy.deepcopy(params_of(theirs))
    for step in range(7):
        for optimizer in (ours, theirs):
            train(optimizer, [step])
            for param in params_of(optimizer):
                if param.grad is not None and dtype.is_complex:
                    param.grad *= 1 - 2j
            optimizer.step()
        if info.name == "Muon":  # PyTorch's iterates in bfloat16
            for mine, reference, first in zip(
                params_of(ours), params_of(theirs), start, strict=True
            ):
                assert (mine - reference).norm() <= 0.05 * (reference - first).norm()
        else:
            torch.testing.assert_close(params_of(ours), params_of(theirs))
    torch.testing.assert_close(
        ours.state_dict()["state"],
        theirs.state_dict()["state"],
        check_dtype=False,
        check_device=False,
    )


def bad_inputs():
    for info in INFOS:
        for case in info.optim_error_inputs_func(device="cpu", dtype=torch.float32):
            yield pytest.param(info.name, case, id=f"{info.name}-{case.optimizer_error_input.desc}")


@pytest.mark.parametrize(("name", "case"), list(bad_inputs()))
def test_bad_input(name, case):
    given = case.optimizer_error_input
    params = [torch.ones(2, 2, requires_grad=True)] if given.params is None else given.params
    with warnings.catch_warnings():
        if issubclass(case.error_type, Warning):
            warnings.simplefilter("error", case.error_type)
        if case.error_on == common.OptimizerErrorEnum.CONSTRUCTION_ERROR:
            with pytest.raises(case.error_type, match=case.error_regex):
                getattr(gradstep.torch, name)(params, **given.kwargs)
        else:
            optimizer = getattr(gradstep.torch, name)(params, **given.kwargs)
            with pytest.raises(case.error_type, match=case.error_regex):
                optimizer.step()
