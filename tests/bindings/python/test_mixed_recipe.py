"""The manual's recipes under Hugging Face's Trainer and Lightning, against other optimizers."""

import lightning
import pytest
import schedulefree
import torch
import transformers
from gradstep.torch import Optimizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

_GENERATOR = torch.Generator().manual_seed(0)
_INPUTS = torch.randn(64, 6, generator=_GENERATOR)
ROWS = [{"x": x, "labels": x.sin().sum().view(1)} for x in _INPUTS]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.hidden = torch.nn.Linear(6, 8)
        self.head = torch.nn.Linear(8, 1)

    def forward(self, x, labels):
        return {"loss": (self.head(self.hidden(x).tanh()) - labels).square().mean()}

    def split(self):
        return [self.hidden.weight], [self.hidden.bias, *self.head.parameters()]


def mixed(net):
    hidden, rest = net.split()
    groups = [{"params": hidden, "algorithm": "muon", "lr": 0.02}, {"params": rest}]
    return Optimizer(groups, "adamw", lr=3e-3, state_storage="8-bit")


class MixedByFormula(torch.optim.Optimizer):
    """PyTorch's AdamW, and Muon in doubles: PyTorch's own iterates in bfloat16."""

    def __init__(self, net):
        hidden, rest = net.split()
        super().__init__([{"params": hidden, "lr": 0.02}, {"params": rest, "lr": 3e-3}], {})
        self.adamw = torch.optim.AdamW(rest)
        self.momentum = 0

    def step(self, closure=None):
        loss = closure() if closure else None
        muon, rest = self.param_groups
        self.adamw.param_groups[0]["lr"] = rest["lr"]
        self.adamw.step()
        [weight] = muon["params"]
        grad = weight.grad.double()
        self.momentum = 0.95 * self.momentum + 0.05 * grad
        x = 0.05 * grad + 0.95 * self.momentum
        x /= x.norm()
        for _ in range(5):
            gram = x @ x.T
            x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
        weight.data -= muon["lr"] * (0.1 * weight.data + (8 / 6) ** 0.5 * x)
        return loss


def schedule_free(net):
    return Optimizer(net.parameters(), "schedule_free_adamw", lr=0.02)


def schedule_free_package(net):
    return schedulefree.AdamWScheduleFree(net.parameters(), lr=0.02)


def assert_moved_alike(ours, theirs, tolerance):
    """The tolerance is a part of how far each parameter has moved."""
    for mine, expected, start in zip(
        *(net.parameters() for net in (ours, theirs, Net())), strict=True
    ):
        assert (mine - expected).norm() <= tolerance * (expected - start).norm()
        assert (expected - start).norm() > 0


def under_trainer(recipe, folder, resume=None):
    net = Net()
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=9,
        per_device_train_batch_size=4,
        eval_strategy="steps",
        eval_steps=3,
        save_steps=3,
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
    )
    transformers.Trainer(
        net, arguments, train_dataset=ROWS, eval_dataset=ROWS[:8], optimizers=(recipe(net), None)
    ).train(resume)
    return net


@pytest.mark.parametrize(
    ("recipe", "peer"), [(mixed, MixedByFormula), (schedule_free, schedule_free_package)]
)
def test_trainer_saves_after_evaluating_and_resumes(recipe, peer, tmp_path):
    unbroken = under_trainer(recipe, tmp_path / "ours")
    assert_moved_alike(unbroken, under_trainer(peer, tmp_path / "theirs"), 1e-4)
    resumed = under_trainer(recipe, tmp_path / "again", str(tmp_path / "ours/checkpoint-3"))
    assert_moved_alike(resumed, unbroken, 0)


def under_lightning(recipe, clip):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Net()

        def training_step(self, batch):
            return 10 * self.net(**batch)["loss"]

        def configure_optimizers(self):
            return recipe(self.net)

    module = Module()
    lightning.Trainer(
        accelerator="cpu",
        precision="bf16-mixed",
        gradient_clip_val=clip,
        max_epochs=1,
        barebones=True,
    ).fit(module, torch.utils.data.DataLoader(ROWS, batch_size=4))
    return module.net


def test_lightning_clips_in_mixed_precision():
    # A last-place difference in a weight may tip its rounding to bfloat16.
    clipped = under_lightning(MixedByFormula, 1)
    assert_moved_alike(under_lightning(mixed, 1), clipped, 0.01)
    with pytest.raises(AssertionError):
        assert_moved_alike(under_lightning(mixed, None), clipped, 0.01)


def test_a_grad_scaler_unscales_and_skips():
    value = torch.ones(2, requires_grad=True)
    optimizer = Optimizer([value], "sgd", lr=0.5, max_grad_norm=100)
    scaler = torch.amp.GradScaler("cpu")
    for slope in (1.0, torch.inf):
        optimizer.zero_grad()
        scaler.scale((slope * value).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert value.tolist() == [0.5, 0.5]
