"""Code generation: the back ends, and the kernels that are emitted directly."""
