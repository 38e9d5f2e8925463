"""The part of a scan that each step covers, and the steps that are stored."""
