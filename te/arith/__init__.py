"""Index arithmetic: canonical forms, proofs, simplification and intervals. Internal."""
