"""The one training loop, and what it is given: batches, losses and pruned networks."""
