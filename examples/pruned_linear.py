"""A linear layer pruned to its largest weights, which are then trained to make up for the others.

python -m examples.pruned_linear
"""

import torch
from torch import Tensor, nn

from sdtvm.torch import SparseMM


class PrunedLinear(nn.Module):
    """Only the kept weights are stored, multiplied and trained."""

    def __init__(self, dense: nn.Linear, density: float) -> None:
        super().__init__()
        weight = dense.weight.detach()
        threshold = weight.abs().flatten().topk(round(density * weight.numel())).values[-1]
        self.weight = SparseMM((weight * (weight.abs() >= threshold)).to_sparse(), trainable=True)
        self.bias = nn.Parameter(dense.bias.detach().clone())

    def forward(self, X: Tensor) -> Tensor:
        """X is (..., features). The matrix takes a column for each sample."""
        Y = self.weight(X.reshape(-1, X.shape[-1]).T).T
        return Y.reshape(*X.shape[:-1], -1) + self.bias


def main(device: str, features: int = 256, steps: int = 100) -> tuple[float, float]:
    """The squared error against the dense layer on fresh samples, before and after training."""
    torch.manual_seed(0)
    dense = nn.Linear(features, features, device=device).requires_grad_(False)
    pruned, basis = PrunedLinear(dense, density=0.1), torch.randn(8, features, device=device)

    def error() -> Tensor:
        X = torch.randn(64, 8, device=device) @ basis  # correlated, so that few weights can do the job
        return nn.functional.mse_loss(pruned(X), dense(X))

    optimiser, before = torch.optim.Adam(pruned.parameters(), lr=0.01), error().item()
    for _ in range(steps):
        optimiser.zero_grad()
        error().backward()
        optimiser.step()
    return before, error().item()


if __name__ == "__main__":
    before, after = main("cuda" if torch.cuda.is_available() else "cpu")
    print(f"error {before:.3f} after pruning, {after:.5f} after training")
