"""Checks examples/fine_tune on GPT-2 against PyTorch: real_models.py PROGRAM [MODEL].

It needs torch and transformers, and downloads the model.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

TOKENS = torch.tensor([[464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290, 13]])


def logits_of(folder: Path) -> torch.Tensor:
    model, found = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(found.values()), found
    logits: torch.Tensor = model.eval()(TOKENS).logits.detach()
    return logits


def main(program: str, name: str = "openai-community/gpt2") -> None:
    original = Path(snapshot_download(name, allow_patterns=["config.json", "model.safetensors"]))
    model = AutoModelForCausalLM.from_pretrained(original).eval()
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        model.save_pretrained(work / "sharded", max_shard_size="100MB")
        print(len(list(work.glob("sharded/*.safetensors"))), "shards")
        before = model(TOKENS, labels=TOKENS)
        before.loss.backward()
        save_file({key: p.grad for key, p in model.named_parameters()}, work / "gradients")
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        torch.optim.AdamW(model.parameters(), lr=1e-4).step()
        expected = model(TOKENS).logits.detach()
        moved = (expected - before.logits.detach()).abs().max()

        model.config.save_pretrained(work / "tuned")
        output = work / "tuned/model.safetensors"
        for source in (original, work / "sharded"):
            subprocess.run([program, source, work / "gradients", output], check=True)
            error = (logits_of(output.parent) - expected).abs().max()
            print(f"the step moved the logits by {moved:.3g}; ours differ by {error:.3g}")
            assert error < 1e-3 * moved

        with safe_open(output, "pt") as file:
            metadata = file.metadata()
        halves = {key: tensor.half() for key, tensor in load_file(output).items()}
        save_file(halves, work / "resaved", metadata)
        subprocess.run([program, work / "resaved", work / "gradients", output], check=True)
        print("a copy that Python cast and saved again loads")


if __name__ == "__main__":
    main(*sys.argv[1:])
