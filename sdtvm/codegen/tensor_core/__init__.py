"""SpMM on tensor cores, emitted directly as TIRx. Only the two modules of shapes serve without TVM."""
