//! One attempt at a request: redirects, pacing and credentials. Also the retry policy.
