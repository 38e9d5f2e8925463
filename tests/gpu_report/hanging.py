"""A part of the report that never gets to its second check."""

import time

CHECKS = {"hangs": lambda: time.sleep(600), "waits": lambda: "reached"}
