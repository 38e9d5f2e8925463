"""Machine code in this process: compiling LLVM IR, loading it and calling it."""
