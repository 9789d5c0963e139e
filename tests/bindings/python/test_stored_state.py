"""State dicts that the second release saved, each after four steps of `runs.train`."""

from pathlib import Path

import pytest
import schedulefree
import torch
from gradstep.torch import Optimizer
from runs import parameters, set_gradients, train, with_all_digits

STORED = torch.load(Path(__file__).parents[2] / "data/state-dicts.pt")
PEERS = {"adamw": torch.optim.AdamW, "schedule_free_adamw": schedulefree.AdamWScheduleFree}


@pytest.mark.parametrize("name", STORED)
def test_it_loads_and_goes_on_as_its_peer_does(name):
    algorithm = name.split()[0]
    params = [param.clone().requires_grad_() for param in STORED[name]["params"]]
    ours = Optimizer(params, algorithm)
    ours.load_state_dict(STORED[name]["optimizer"])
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
