"""What `sdtvm.torch` is made of. It is all Python, and links against nothing of torch's.

Each layer uses those below it:

    functional      spmm, sddmm, softmax and spgemm, for modules and sparse tensors
    sparse_tensors  the module that serves a sparse tensor, and the gradient of its values
    module          SparseMM, with `operands` for the checks and `batches` for leading dimensions
    operators       the products and their derivatives, each a `primitive` that torch can trace
    handles         the tensor that stands for a matrix in a graph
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
