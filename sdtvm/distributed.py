"""A matrix whose rows are divided among the ranks of torch.distributed.

adj = sdtvm.distributed.SparseMM(own_rows)
own_Y = adj(own_X)
"""

from sdtvm.integrations.distributed.division import Division, divide
from sdtvm.integrations.distributed.module import SparseMM

__all__ = ["Division", "SparseMM", "divide"]
