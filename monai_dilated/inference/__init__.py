"""The inferer and the cohort run."""
