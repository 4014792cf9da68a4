"""What `sdtvm.torch` is made of. It is all Python, and links against nothing of torch's.

Each layer uses those below it:

    functional      spmm, sddmm, softmax and spgemm, for modules and sparse tensors
    linear          SparseLinear
    sparse_tensors  the module that serves a sparse tensor, and the gradient of its values
    module          SparseMM. `products` has its methods, with `operands` and `batches`
    operators       the products and their derivatives, each a `primitive` that torch can trace
    messages        the same over a graph, as are `attention` and `gat`; `launches` runs them
    graphs          a list of edges, grouped on its device
    handles         the tensor that stands for a matrix in a traced graph; `snapshots` for an exported one
    kernels         a matrix's kernels, built when first needed; `eager` stands in for them with no build
"""

from sdtvm.errors import Error


class MissingTorch(Error, ImportError):
    """torch is not installed."""


try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise MissingTorch("sdtvm.torch needs PyTorch; run pip install torch", name="torch") from None
