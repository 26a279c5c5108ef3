//! Secrets, and masking them in text.
