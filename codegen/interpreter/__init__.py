"""The reference interpreter: it runs the lowered loop IR slowly, and checks every access."""
