//! References, templates and conditions.
