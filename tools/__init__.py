"""Commands for those who work on te.

This file keeps an installed package of the same name from hiding the folder.
"""
