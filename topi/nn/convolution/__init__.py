"""Direct, transposed, deformable and Winograd convolutions."""
