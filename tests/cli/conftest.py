import pytest
from scipy import sparse

from sdtvm.testing.awkward import even


@pytest.fixture
def file(tmp_path):
    """Its name would be markup to a careless printer."""
    sparse.save_npz(path := tmp_path / "[red]a $b.npz", even())
    return path
