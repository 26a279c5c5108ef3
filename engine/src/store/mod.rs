//! Inputs, outputs and the state file.
