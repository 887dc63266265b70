"""The plan, and finding, reading and writing bundles."""
