"""The native engine: traced programs on prebuilt vector kernels, with no compiler at run time."""
