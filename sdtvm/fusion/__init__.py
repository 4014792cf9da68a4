"""The compiler of `sdtvm.fuse`: a function is traced, divided into phases, and emitted as one kernel."""
