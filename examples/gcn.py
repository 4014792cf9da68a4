"""A two-layer graph convolutional network that finds the communities of a generated graph.

python -m examples.gcn
"""

import torch
from torch import Tensor, nn

from sdtvm.torch import SparseMM


class GCN(nn.Module):
    def __init__(self, adj: nn.Module, features: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.adj, self.first, self.second = adj, nn.Linear(features, hidden), nn.Linear(hidden, classes)

    def forward(self, X: Tensor) -> Tensor:
        return self.adj(self.second(self.adj(self.first(X)).relu()))


def communities(nodes: int, classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Edges that mostly join nodes of one class, features too noisy to tell the class alone, and labels."""
    labels = torch.arange(nodes) % classes
    source, target = torch.randint(nodes, (2, 5 * nodes * classes))
    kept = (labels[source] == labels[target]) | (torch.rand(len(source)) < 0.05)
    edges, loops = torch.stack([source, target])[:, kept], torch.arange(nodes).expand(2, -1)
    features = torch.eye(classes, 16)[labels] + torch.randn(nodes, 16)
    return torch.cat([edges, edges.flip(0), loops], 1), features, labels


def normalised(edge_index: Tensor, nodes: int) -> SparseMM:
    """Each edge weighs one over the geometric mean of its ends' degrees."""
    scale = torch.bincount(edge_index[1], minlength=nodes) ** -0.5
    return SparseMM.from_edge_index(edge_index, scale[edge_index].prod(0), num_nodes=nodes)


def main(device: str, nodes: int = 2000, classes: int = 4, epochs: int = 50) -> float:
    """The accuracy on the half of the nodes whose labels were held out."""
    torch.manual_seed(0)
    edge_index, X, labels = (tensor.to(device) for tensor in communities(nodes, classes))
    model = GCN(normalised(edge_index, nodes), X.shape[1], 16, classes).to(device)
    optimiser, half = torch.optim.Adam(model.parameters(), lr=0.02), nodes // 2
    for _ in range(epochs):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(X)[:half], labels[:half]).backward()
        optimiser.step()
    return (model(X).argmax(1) == labels)[half:].float().mean().item()


if __name__ == "__main__":
    accuracy = main("cuda" if torch.cuda.is_available() else "cpu")
    print(f"accuracy {accuracy:.1%}")
