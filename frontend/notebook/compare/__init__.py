"""`te.compare`: checks that kernels agree, times them, and draws their roofline."""
