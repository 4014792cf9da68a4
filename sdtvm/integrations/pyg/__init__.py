"""What `sdtvm.pyg` is made of: a subclass of each layer that it serves, which replaces only `forward`.

accelerate    gives the layers of a model those classes
convolutions  the layers that sum their messages; `attention` and `relations` have the others
messages      self-loops, normalisation and aggregation, as PyG defines them
layer         what sdtvm does not serve, and PyG's own `forward` then does
"""

from importlib.util import find_spec

from sdtvm.errors import Error


class MissingPyg(Error, ImportError):
    """PyG is not installed."""


if find_spec("torch_geometric") is None:
    raise MissingPyg("sdtvm.pyg needs PyG; run pip install torch-geometric", name="torch_geometric")
