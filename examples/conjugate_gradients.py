"""Implicit steps of the heat equation by conjugate gradients, with one kernel for all of them.

python -m examples.conjugate_gradients
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array

import sdtvm
from examples.multigrid import laplacian
from examples.place import Place


def diffuse(stiffness: csr_array, heat: NDArray, time_steps: list[float], place: Place) -> NDArray:
    """Each step solves (I + dt * stiffness) @ new = old. A new dt changes the values, not the pattern."""
    A = csr_array(eye_array(len(heat)) + stiffness)
    kernel = sdtvm.build("spmv", A, target=place.target)

    entries = A.tocoo()
    identity = place.array((entries.row == entries.col).astype(np.float64))
    coupling, u = place.array(A.data) - identity, place.array(heat)
    for dt in time_steps:
        kernel.update_values(identity + dt * coupling)
        u, unconverged = sdtvm.linalg.cg(kernel, u, x0=u, rtol=1e-10, M="jacobi")
        if unconverged:
            raise RuntimeError(f"the step of {dt} did not converge")
    return place.to_host(u)


def main(side: int = 256) -> None:
    heat = np.zeros((side, side))
    heat[side // 2, side // 2] = 1
    heat = diffuse(laplacian(side), heat.ravel(), [1, 2, 4, 8], Place.best())
    print(f"the peak falls from 1 to {heat.max():.5f}, and {heat.sum():.5f} of the heat stays")


if __name__ == "__main__":
    main()
