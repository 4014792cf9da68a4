"""A graph attention layer with several heads. Its forward and backward passes repeat bit for bit.

python -m examples.gat
"""

import torch
from torch import Tensor, nn

from examples.gcn import communities
from sdtvm.torch import SparseMM


class GAT(nn.Module):
    """From (nodes, features) to (nodes, heads, width). Each edge of `adj` must weigh 1."""

    def __init__(self, adj: SparseMM, features: int, width: int, heads: int) -> None:
        super().__init__()
        self.adj = adj
        self.weight = nn.Parameter(torch.randn(heads, features, width) * features**-0.5)
        self.attention = nn.Parameter(torch.randn(heads, width, 2) * width**-0.5)

    def forward(self, X: Tensor) -> Tensor:
        H = X @ self.weight
        as_target, as_source = (H @ self.attention).unbind(-1)
        # An edge scores as_target[i] + as_source[j], which is a dot product of two pairs.
        ones = torch.ones_like(as_target)
        scores = self.adj.sddmm(torch.stack([as_target, ones], -1), torch.stack([ones, as_source], -1))
        weights = self.adj.softmax(nn.functional.leaky_relu(scores, 0.2))
        return self.adj(H, values=weights).transpose(0, 1)


def main(device: str, nodes: int = 2000, classes: int = 4, epochs: int = 50) -> float:
    """The accuracy on the half of the nodes whose labels were held out."""
    torch.manual_seed(0)
    edge_index, X, labels = (tensor.to(device) for tensor in communities(nodes, classes))
    layer = GAT(SparseMM.from_edge_index(edge_index, num_nodes=nodes), X.shape[1], classes, heads=2).to(
        device
    )
    optimiser, half = torch.optim.Adam(layer.parameters(), lr=0.1), nodes // 2
    for _ in range(epochs):
        optimiser.zero_grad()
        nn.functional.cross_entropy(layer(X).mean(1)[:half], labels[:half]).backward()
        optimiser.step()
    return (layer(X).mean(1).argmax(1) == labels)[half:].float().mean().item()


if __name__ == "__main__":
    accuracy = main("cuda" if torch.cuda.is_available() else "cpu")
    print(f"accuracy {accuracy:.1%}")
