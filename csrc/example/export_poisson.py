"""Export the Laplacian of a square grid for the solver: python export_poisson.py PATH [TARGET]."""

import sys

import scipy.sparse as sp

import sdtvm

SIDE = 100

line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
target = sys.argv[2] if len(sys.argv) > 2 else None
sdtvm.build("spmv", sp.kronsum(line, line, format="csr"), target=target).export(sys.argv[1])
