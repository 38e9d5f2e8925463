"""Each pass is a function from a graph to a better one, in a file of its name."""
