//! The thread that sends and receives a rank's messages, and sorts them for the others.

use std::sync::mpsc::Receiver;
use std::time::Duration;

use super::registry::{Registry, Request};
use super::{Team, Trade, Transport};
use crate::lock::lock;
use crate::report::Progress;
use crate::wire::{decode, encode, wire};

/// A transport cannot be waited on, since MPI libraries wait by spinning. So it is polled: often
/// after a message, when an answer is likely, and then less and less.
const SHORTEST_NAP: Duration = Duration::from_micros(50);
/// Longer saves a little processor time, and delays every loan and hard link by as much.
const LONGEST_NAP: Duration = Duration::from_millis(1);

pub(super) enum Letter {
    /// Part of a step that all ranks take together.
    Common(Vec<u8>),
    /// About the work of the walk that has this number.
    Trade(u64, Trade),
    /// For the registry, with the ticket to answer.
    Request(u64, Request),
    Answer(u64, Vec<u8>),
    Progress(Progress),
    Note(Vec<u8>),
}

wire!(enum Letter {
    0 Common(bytes),
    1 Trade(walk, trade),
    2 Request(ticket, request),
    3 Answer(ticket, bytes),
    4 Progress(progress),
    5 Note(bytes),
});

pub(super) enum Errand {
    Send(usize, Box<Letter>),
    Finish,
}

/// Lets the courier go when dropped.
pub(super) struct Dismissal<'a>(pub &'a Team);

impl Drop for Dismissal<'_> {
    fn drop(&mut self) {
        let _ = self.0.courier.send(Errand::Finish);
    }
}

pub(super) fn carry(team: &Team, transport: &mut dyn Transport, errands: &Receiver<Errand>) {
    let mut registry = Registry::default();
    let mut nap = SHORTEST_NAP;
    loop {
        let first = errands.recv_timeout(nap).ok();
        nap = (nap + nap / 2).min(LONGEST_NAP);
        for errand in first.into_iter().chain(errands.try_iter()) {
            nap = SHORTEST_NAP;
            match errand {
                Errand::Send(to, letter) if to == team.rank => {
                    deliver(team, &mut registry, to, *letter);
                }
                Errand::Send(to, letter) => transport.send(to, encode(&letter)),
                Errand::Finish => return,
            }
        }
        while let Some((from, bytes)) = transport.receive() {
            nap = SHORTEST_NAP;
            deliver(team, &mut registry, from, decode(&bytes));
        }
    }
}

fn deliver(team: &Team, registry: &mut Registry, from: usize, letter: Letter) {
    match letter {
        Letter::Common(bytes) => {
            lock(&team.common)[from].push_back(bytes);
            team.common_arrived.notify_all();
        }
        Letter::Trade(walk, trade) => team.market.deliver(walk, from, trade),
        Letter::Request(ticket, request) => {
            for ((to, ticket), answer) in registry.handle((from, ticket), request) {
                team.send(to, Letter::Answer(ticket, answer));
            }
        }
        Letter::Answer(ticket, bytes) => {
            // An asker whose job has stopped is gone.
            lock(&team.askers).get(&ticket).inspect(|asker| _ = asker.send(bytes));
        }
        Letter::Progress(progress) => lock(&team.progress)[from] = Some(progress),
        Letter::Note(bytes) => lock(&team.notes).push(bytes),
    }
}
