"""What `sdtvm.distributed` is made of. Each layer uses those below it:

module     SparseMM, which checks a call and overlaps the exchange with the rank's own product
blocks     a rank's entries, split by whether it holds their rows of X
exchange   the halo: the other ranks' rows of X, and their gradients on the way back
ranks      a process group, whose ranks agree on each step or all refuse it

`division` decides which rows go to which rank, with no process group. It clusters a sample by `partition`.
"""

import sdtvm.integrations.torch  # noqa: F401 (it says what to install if torch is missing)
