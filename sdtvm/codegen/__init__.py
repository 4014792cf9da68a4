"""Code generation: the back ends, and the kernels that are emitted directly.

The back ends work round these traits of TVM 0.27:

    cuda.py           Its preamble includes libcu++, which is most of a compile. With a driver present it
                      compiles by itself, with fast math. It prints float64 constants with only 15 decimals.
    narrow_floats.py  Half types and FP8 bring in CUDA's headers.
    llvm.py           On the CPU, `tanh` and its kin are inexact or missing.
    flatten.py        Index arithmetic has 32 bits.
"""
