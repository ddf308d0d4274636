//! Feeds arbitrary bytes to every decoder. The codec needs no other code, so it is compiled alone.
#![no_main]
#![allow(dead_code)]

#[path = "../../src/codec_tests/invariants.rs"]
mod invariants;
#[path = "../../src/uri.rs"]
mod uri;
#[path = "../../src/wire/mod.rs"]
mod wire;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| invariants::everything(bytes));
