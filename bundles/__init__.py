"""The JSON bundles."""
