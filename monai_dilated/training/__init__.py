"""The parts of the Ignite trainer, and the training run."""
