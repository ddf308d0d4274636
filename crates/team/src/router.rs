//! The thread that sends and receives a rank's messages, and routes them to its other threads.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use offcopy_core::unstable::lock;

use crate::codec::{decode, encode};
use crate::message::Message;
use crate::registry::Registry;
use crate::team::{Outgoing, Settings, Team};

/// A transport cannot be waited on, since MPI libraries wait by spinning. So it is polled: often
/// after a message, when a reply is likely, and then less and less.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);
/// Longer saves a little processor time, and delays every steal and hard link by as much.
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// Messages between ranks. Those from one rank to another arrive in order, and none is lost.
pub trait Transport {
    /// The number of this rank, from 0.
    fn rank(&self) -> usize;

    /// How many ranks there are.
    fn size(&self) -> usize;

    /// Starts to send a message to another rank, without waiting for it to be received.
    fn send(&mut self, to: usize, message: Vec<u8>);

    /// A message that has arrived, and its sender. Does not wait.
    fn receive(&mut self) -> Option<(usize, Vec<u8>)>;
}

impl Team {
    /// Runs `body` on a new thread, while this one carries its messages. Every rank calls this,
    /// and it returns when every rank's `body` has.
    pub fn run<T: Send>(
        transport: &mut dyn Transport,
        settings: Settings,
        body: impl FnOnce(&Arc<Team>) -> T + Send,
    ) -> std::io::Result<T> {
        let (outbox, outgoing) = mpsc::channel();
        let team = &Arc::new(Self::new(transport.rank(), transport.size(), settings, outbox));
        std::thread::scope(|scope| {
            let worker = std::thread::Builder::new().spawn_scoped(scope, move || {
                let _on_return_or_panic = Shutdown(team);
                let result = body(team);
                // A rank replies to requests about hard links for as long as any other may ask.
                team.all(true);
                result
            })?;
            route(team, transport, &outgoing);
            Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }
}

/// Ends [`route`] when dropped.
struct Shutdown<'a>(&'a Team);

impl Drop for Shutdown<'_> {
    fn drop(&mut self) {
        let _ = self.0.outbox.send(Outgoing::Shutdown);
    }
}

fn route(team: &Team, transport: &mut dyn Transport, outgoing: &Receiver<Outgoing>) {
    let mut registry = Registry::default();
    let mut sleep = SHORTEST_SLEEP;
    loop {
        let first = outgoing.recv_timeout(sleep).ok();
        sleep = (sleep + sleep / 2).min(LONGEST_SLEEP);
        for next in first.into_iter().chain(outgoing.try_iter()) {
            sleep = SHORTEST_SLEEP;
            match next {
                Outgoing::Message(to, message) if to == team.rank() => {
                    deliver(team, &mut registry, to, *message);
                }
                Outgoing::Message(to, message) => transport.send(to, encode(&message)),
                Outgoing::Shutdown => return,
            }
        }
        while let Some((from, bytes)) = transport.receive() {
            sleep = SHORTEST_SLEEP;
            deliver(team, &mut registry, from, decode(&bytes));
        }
    }
}

fn deliver(team: &Team, registry: &mut Registry, from: usize, message: Message) {
    match message {
        Message::Collective(bytes) => {
            lock(&team.collectives)[from].push_back(bytes);
            team.collective_arrived.notify_all();
        }
        Message::Walk(walk, message) => team.neighbours.deliver(walk, from, message),
        Message::Request(id, request) => {
            for ((to, id), reply) in registry.handle((from, id), request) {
                team.send(to, Message::Reply(id, reply));
            }
        }
        Message::Reply(id, bytes) => {
            // A thread whose job has stopped no longer waits for its reply.
            lock(&team.open_requests).get(&id).inspect(|waiter| _ = waiter.send(bytes));
        }
        Message::Progress(progress) => lock(&team.progress)[from] = Some(progress.into()),
        Message::Output(bytes) => lock(&team.output).push(bytes),
    }
}
