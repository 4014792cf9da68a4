"""A graph attention layer with several heads. Its forward and backward passes repeat bit for bit.

python -m examples.gat
"""

import torch
from torch import Tensor, nn

import sdtvm
from examples.gcn import communities
from sdtvm.torch import SparseMM


class GAT(nn.Module):
    """From (nodes, features) to (nodes, heads, width)."""

    def __init__(self, adj: SparseMM, features: int, width: int, heads: int) -> None:
        super().__init__()
        self.adj, self.linear = adj, nn.Linear(features, heads * width, bias=False)
        self.attention = nn.Parameter(torch.randn(heads, width, 2) * width**-0.5)

    def forward(self, X: Tensor) -> Tensor:
        H = self.linear(X).unflatten(1, self.attention.shape[:2])
        as_target, as_source = torch.einsum("nhw,hwe->nhe", H, self.attention).split(1, -1)
        return self.adj.attention(as_target, as_source, H, score=sdtvm.Score.gat())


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
