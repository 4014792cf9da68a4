"""PyG's own models on sdtvm.

model = sdtvm.pyg.accelerate(model)
"""

from sdtvm.integrations.pyg.accelerate import accelerate
from sdtvm.integrations.pyg.layer import NotAccelerated

__all__ = ["NotAccelerated", "accelerate"]
