"""Checks the checkpoint format against Python's own safetensors. Needs torch and safetensors.

    python_interop.py read CHECKPOINT...   opens each file, and checks its tensors' checksums
    python_interop.py write FILE           writes the plain weights that the tests load
"""

import json
import sys
import zlib

import torch
from safetensors import safe_open
from safetensors.torch import save_file


def read(path):
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        checksums = json.loads(metadata["gradstep.crc32"])
        assert sorted(checksums) == sorted(file.keys())
        for key, checksum in checksums.items():
            data = file.get_tensor(key).flatten().view(torch.uint8).numpy().tobytes()
            assert f"{zlib.crc32(data):08x}" == checksum, key
        print(f"{path}: format {metadata['gradstep.version']}, {len(checksums)} tensors")


def write(path):
    def counting(dtype, *shape):
        return torch.arange(torch.Size(shape).numel()).reshape(shape).to(dtype)

    tensors = {
        "conv.weight": counting(torch.float32, 2, 3, 2, 2),
        "fc.weight": counting(torch.bfloat16, 2, 3),
        "fc.bias": counting(torch.float16, 3),
        "norm.weight": counting(torch.float64, 4),
        "temperature": counting(torch.float32),
        "nothing": counting(torch.float32, 0, 3),
        "batches": counting(torch.int64),
        "mask": counting(torch.bool, 3),
        "quantised": counting(torch.float8_e4m3fn, 5),
    }
    save_file(tensors, path, metadata={"format": "pt"})


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        {"read": read, "write": write}[sys.argv[1]](argument)
