//! Flags as tables, for commands that must read their command line exactly as GNU's do. The same
//! tables give clap their help.

use clap::{Arg, ArgAction};

/// Whether a flag takes a value, and what help calls it.
#[derive(Clone, Copy)]
pub enum Value {
    None,
    Required(&'static str),
    /// Only the long form takes one, after `=`.
    Optional(&'static str),
}

#[derive(Clone, Copy)]
pub struct Flag<K> {
    pub key: K,
    /// Each letter is a short form.
    pub short: &'static str,
    pub long: &'static str,
    pub value: Value,
    /// Empty for a flag that help leaves out.
    pub help: &'static str,
}

pub const fn flag<K>(
    key: K,
    short: &'static str,
    long: &'static str,
    help: &'static str,
) -> Flag<K> {
    Flag { key, short, long, value: Value::None, help }
}

impl<K: Copy> Flag<K> {
    pub const fn takes(self, name: &'static str) -> Self {
        Self { value: Value::Required(name), ..self }
    }

    pub const fn may_take(self, name: &'static str) -> Self {
        Self { value: Value::Optional(name), ..self }
    }

    pub fn id(&self) -> &'static str {
        if self.long.is_empty() { self.short } else { self.long }
    }

    pub fn to_arg(self) -> Arg {
        let mut letters = self.short.chars();
        let arg = Arg::new(self.id())
            .short(letters.next())
            .visible_short_aliases(letters)
            .long(Some(self.long).filter(|long| !long.is_empty()))
            .help(self.help);
        match self.value {
            Value::None => arg.action(ArgAction::SetTrue),
            Value::Required(name) => arg.value_name(name),
            Value::Optional(name) => arg.value_name(name).num_args(0..=1).require_equals(true),
        }
    }
}
