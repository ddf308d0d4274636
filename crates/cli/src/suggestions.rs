//! What to say about a flag that a command does not have.
//!
//! clap would suggest any flag that starts alike, such as `--delete` for `--delete-missing-args`,
//! and that the word be passed as a file name. Either could be followed to a loss.

use clap::error::{ContextKind, ContextValue, ErrorKind};

/// More changed letters than this make another word, and no slip.
const MOST_SLIPS: usize = 2;

/// Keeps only a suggestion that corrects a slip. `advise` may have something to say instead.
pub fn mend(mut error: clap::Error, advise: &dyn Fn(&str) -> Option<String>) -> clap::Error {
    let Some(ContextValue::String(given)) = error.get(ContextKind::InvalidArg).cloned() else {
        return error;
    };
    if error.kind() != ErrorKind::UnknownArgument || !given.starts_with('-') {
        return error;
    }
    error.remove(ContextKind::Suggested);
    let advice = advise(&given);
    let is_slip =
        |similar: &ContextValue| strsim::osa_distance(&given, &similar.to_string()) <= MOST_SLIPS;
    if advice.is_some() || !error.get(ContextKind::SuggestedArg).is_some_and(is_slip) {
        error.remove(ContextKind::SuggestedArg);
        // It has the similar flag worked in.
        error.remove(ContextKind::Usage);
    }
    if let Some(advice) = advice {
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![advice.into()]));
    }
    error
}
