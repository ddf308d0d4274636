//! Trying again, and sending less at once to a server that asks for it.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use offcopy_core::unstable::lock;

use super::Service;
use crate::failure::{Failure, Result};

/// With these pauses, a request is given up after about 25 seconds of failures.
const MOST_TRIES: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// For an endpoint that has never answered, which is most likely wrong.
const MOST_TRIES_OF_STRANGER: u32 = 3;
/// Each of these has already waited for the whole time limit.
const MOST_SILENCES: u32 = 3;

/// The failures in a row of one request.
#[derive(Default)]
pub(crate) struct Retry {
    pub failures: u32,
    silences: u32,
}

impl Retry {
    /// Waits before the next try, or gives the failure back if there is to be none.
    pub(super) fn after(
        &mut self,
        failure: Failure,
        service: &Service,
        has_answered: bool,
    ) -> Result<()> {
        service.check_running()?;
        self.failures += 1;
        self.silences +=
            u32::from(matches!(failure, Failure::Broken { errno: libc::ETIMEDOUT, .. }));
        let most = if has_answered { MOST_TRIES } else { MOST_TRIES_OF_STRANGER };
        if !failure.is_transient() || self.failures >= most || self.silences >= MOST_SILENCES {
            return Err(failure);
        }
        // The jitter keeps workers that failed together from coming back together.
        let longest = (FIRST_PAUSE * (1 << (self.failures - 1))).min(LONGEST_PAUSE);
        service.pause(longest.mul_f64(0.25 + 0.75 * fastrand::f64()))
    }
}

/// A limit on the requests that wait for an answer. There is none until the server says SlowDown.
/// It is then halved, and grows by one for each round of answers.
#[derive(Default)]
pub(super) struct Gate {
    state: Mutex<State>,
    has_room: Condvar,
}

#[derive(Default)]
struct State {
    limit: Option<f64>,
    in_flight: u32,
    /// How often the limit has been halved.
    round: u32,
}

impl Gate {
    /// Runs `send` when there is room for it.
    pub fn admit<T>(&self, send: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_full =
            |state: &mut State| state.limit.is_some_and(|it| f64::from(state.in_flight + 1) > it);
        let mut state = self
            .has_room
            .wait_while(lock(&self.state), is_full)
            .unwrap_or_else(PoisonError::into_inner);
        state.in_flight += 1;
        let round = state.round;
        drop(state);
        let outcome = send();
        let mut state = lock(&self.state);
        match &outcome {
            // Requests that were sent before the last halving say nothing of the new limit.
            Err(failure) if failure.is_throttling() && round == state.round => {
                state.limit = Some((f64::from(state.in_flight) / 2.0).max(1.0));
                state.round += 1;
            }
            Ok(_) => state.limit = state.limit.map(|limit| limit + 1.0 / limit),
            Err(_) => {}
        }
        state.in_flight -= 1;
        drop(state);
        // One takes this request's place, and one the place that the limit may have gained.
        (0..2).for_each(|_| self.has_room.notify_one());
        outcome
    }
}
