"""Numba support: compilation decorators and LLVM intrinsics."""
