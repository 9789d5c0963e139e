"""State dicts that the second release saved, each after four steps of `runs.train`."""

from pathlib import Path

import pytest
import schedulefree
import torch
from gradstep.torch import Optimizer
from runs import general, parameters, set_gradients, train, with_all_digits

STORED = torch.load(Path(__file__).parents[2] / "data/state-dicts.pt")
BY_ALGORITHM = torch.load(Path(__file__).parents[2] / "data/state-dicts-by-algorithm.pt")
PEERS = {"adamw": torch.optim.AdamW, "schedule_free_adamw": schedulefree.AdamWScheduleFree}


@pytest.mark.parametrize("name", STORED)
def test_it_loads_and_goes_on_as_its_peer_does(name):
    algorithm = name.split()[0]
    params = [torch.zeros_like(param) for param in STORED[name]["params"]]
    ours = Optimizer(params, algorithm)
    ours.load_state_dict(STORED[name]["optimizer"])
    for param, values in zip(params, STORED[name]["params"], strict=True):
        param.copy_(values)
    train(ours, range(4, 8))

    narrow = parameters("", "cpu", params[0].dtype)
    for index, source in enumerate(narrow):
        # The package counts steps by the group, so each parameter has an optimizer of its own.
        wide = source.detach().double().requires_grad_()
        peer = PEERS[algorithm]([wide], lr=0.01, weight_decay=0.1)
        if hasattr(peer, "train"):
            peer.train()
        for step in range(8):
            set_gradients(narrow, step)
            if source.grad is not None:
                wide.grad = source.grad.double().clone()
                peer.step()
        actual = with_all_digits(ours, params[index])
        torch.testing.assert_close(actual, wide, rtol=0, atol=1e-6, check_dtype=False)


@pytest.mark.parametrize("name", BY_ALGORITHM)
def test_each_algorithm_goes_on_as_it_did_in_that_release(name):
    stored = BY_ALGORITHM[name]
    algorithm, *storage = name.split()
    params = [param.clone().requires_grad_() for param in stored["params"]]
    ours = general(params, algorithm, state_storage=storage[0] if storage else None)
    ours.load_state_dict(stored["optimizer"])
    loaded = ours.torch_state_dict()["state"]
    for index, entries in stored["optimizer"]["state"].items():
        own = {key: loaded[index][key] for key in entries}
        # The levels of 8-bit state have changed, and lie an eighth apart.
        torch.testing.assert_close(own, entries, rtol=0.07 * len(storage), atol=1e-6 * len(storage))
    train(ours, range(4, 8))
    if not storage:
        torch.testing.assert_close(params, stored["later"], rtol=0, atol=2e-6)
    moved = (stored["later"][0] - stored["params"][0]).norm()
    assert (params[0] - stored["later"][0]).norm() < 0.2 * moved
