"""te: a tensor compiler in pure Python."""

from te.errors import *  # noqa: F403
