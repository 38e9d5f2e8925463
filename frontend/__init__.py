"""Ways into te from outside Python programs: the command line and its demo."""
