//! Runs a plan: steps, ordering, batching and checkpoints.
