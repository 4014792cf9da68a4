"""How TVM is imported, and whether the code that this process runs is what its source files say."""
