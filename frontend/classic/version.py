"""The release of TVM that the layer reports, to scripts and in logs."""

VERSION = "0.19.0"
