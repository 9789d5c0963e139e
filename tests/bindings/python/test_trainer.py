"""Hugging Face's Trainer on a real model, which it downloads."""

from pathlib import Path

import gradstep.torch
import pytest
import torch

transformers = pytest.importorskip("transformers")
MODEL = "distilbert/distilgpt2"


def losses_under(module, folder, resume=None):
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
        save_strategy="steps" if module is gradstep.torch and resume is None else "no",
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=[{"input_ids": row, "labels": row} for row in rows],
        optimizers=(module.AdamW(model.parameters(), lr=2e-4), None),
    )
    trainer.train(resume)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def test_distilgpt2_has_the_losses_of_pytorchs_adamw_also_after_a_resume(tmp_path):
    expected = losses_under(torch.optim, tmp_path)
    actual = losses_under(gradstep.torch, tmp_path)
    print(expected, actual)
    assert len(expected) == 6
    assert actual == pytest.approx(expected, abs=2e-4)
    resumed = losses_under(gradstep.torch, tmp_path, str(tmp_path / "checkpoint-4"))
    assert resumed == pytest.approx(expected, abs=2e-4)
