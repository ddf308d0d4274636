//! The protocol over pipes: its bytes, and peers that break its rules.

mod codec;
mod every_step;
mod hostile_destination;
mod hostile_source;
mod peers;
