"""Scoring masks."""
