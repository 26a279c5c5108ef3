//! Connections: dialing, TLS, proxies and the pool.
