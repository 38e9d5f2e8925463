"""What the schedule of a scan rests on, and the rewrite that makes a scan of reductions."""
