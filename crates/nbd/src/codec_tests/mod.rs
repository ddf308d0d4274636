//! Tests of everything that parses bytes from outside: the protocol and URIs.

mod invariants;
mod properties;
