"""Hugging Face's Trainer on a real model, which it downloads."""

from pathlib import Path

import gradstep.torch
import pytest
import torch

transformers = pytest.importorskip("transformers")
MODEL = "distilbert/distilgpt2"


def with_ours(model, arguments, dataset):
    # [trainer]
    optimizer = gradstep.torch.AdamW(model.parameters(), lr=2e-4)
    trainer = transformers.Trainer(
        model, arguments, train_dataset=dataset, optimizers=(optimizer, None)
    )
    # [trainer]
    return trainer


def with_pytorchs(model, arguments, dataset):
    optimizers = torch.optim.AdamW(model.parameters(), lr=2e-4), None
    return transformers.Trainer(model, arguments, train_dataset=dataset, optimizers=optimizers)


def losses_under(make, folder, resume=None):
    text = (Path(__file__).parents[3] / "LICENSE").read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(" ".join(text.split()[:500]))
    rows = torch.tensor(tokens["input_ids"][: 12 * 32]).view(12, 32)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=6,
        per_device_train_batch_size=2,
        logging_steps=1,
        save_steps=4,
        save_strategy="steps" if make is with_ours and resume is None else "no",
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = make(model, arguments, [{"input_ids": row, "labels": row} for row in rows])
    trainer.train(resume)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def test_distilgpt2_has_the_losses_of_pytorchs_adamw_also_after_a_resume(tmp_path):
    expected = losses_under(with_pytorchs, tmp_path)
    actual = losses_under(with_ours, tmp_path)
    print(expected, actual)
    assert len(expected) == 6
    assert actual == pytest.approx(expected, abs=2e-4)
    resumed = losses_under(with_ours, tmp_path, str(tmp_path / "checkpoint-4"))
    assert resumed == pytest.approx(expected, abs=2e-4)
