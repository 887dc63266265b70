"""Scans in, masks out: the only code that knows file formats."""
