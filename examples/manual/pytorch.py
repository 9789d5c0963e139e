import gradstep.torch
import torch

model = torch.nn.Linear(1, 1)
x = torch.linspace(-1, 1, 16).unsqueeze(1)

optimizer = gradstep.torch.Adam(model.parameters(), lr=0.1)  # was torch.optim.Adam

for _ in range(300):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), 2 * x - 1).backward()
    optimizer.step()
print(f"{model.weight.item():.2f}")  # prints 2.00
