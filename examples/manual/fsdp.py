import gradstep.torch
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

dist.init_process_group()
model = torch.nn.Linear(9, 16, bias=False)
fully_shard(model)
optimizer = gradstep.torch.AdamW(model.parameters(), lr=3e-4, max_grad_norm=1.0)

model(torch.ones(1, 9)).sum().backward()  # all 144 elements of the gradient are 1
optimizer.step()
if dist.get_rank() == 0:
    print(f"{optimizer.grad_norm:.1f}")  # prints 12.0
dist.destroy_process_group()
