//! Feeds arbitrary bytes to every decoder. The codec needs no other code, so it is compiled alone.
#![no_main]
#![allow(dead_code)]

#[path = "../../src/wire/exercise.rs"]
mod exercise;
#[path = "../../src/uri.rs"]
mod uri;
#[path = "../../src/wire/mod.rs"]
mod wire;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| exercise::everything(bytes));
