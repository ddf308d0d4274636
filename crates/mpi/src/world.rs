//! MPI's world as a transport. A call that fails ends the whole job, which is MPI's default.
#![allow(unsafe_code)]

use mpi::collective::SystemOperation;
use mpi::point_to_point::MatchedReceiveVec;
use mpi::request::{Request, StaticScope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use offcopy_team::Transport;

pub struct World {
    communicator: SimpleCommunicator,
    sending: Vec<Sending>,
    /// Messages that this rank has sent, less those that it has received.
    balance: i64,
}

/// A message that MPI may still be reading. Dropping its request early would be a panic.
struct Sending {
    request: Request<'static, [u8]>,
    message: Vec<u8>,
}

impl World {
    pub fn new(communicator: SimpleCommunicator) -> Self {
        Self { communicator, sending: Vec::new(), balance: 0 }
    }

    fn forget_sent(&mut self) {
        let unfinished = |Sending { request, message }| {
            request.test().err().map(|request| Sending { request, message })
        };
        self.sending =
            std::mem::take(&mut self.sending).into_iter().filter_map(unfinished).collect();
    }

    /// Receives whatever is still on its way to any rank, as MPI demands before it ends.
    pub fn close(mut self) {
        let mut in_flight: i64 = 1;
        while in_flight != 0 {
            while self.receive().is_some() {}
            self.communicator.all_reduce_into(
                &self.balance,
                &mut in_flight,
                SystemOperation::sum(),
            );
        }
        while !self.sending.is_empty() {
            self.forget_sent();
        }
    }

    /// Ends every rank.
    pub fn abort(&self, message: &str) -> ! {
        eprintln!("{message}");
        self.communicator.abort(1)
    }
}

impl Transport for World {
    fn rank(&self) -> usize {
        self.communicator.rank() as usize
    }

    fn size(&self) -> usize {
        self.communicator.size() as usize
    }

    /// A blocking send would hang two ranks that send each other long messages.
    fn send(&mut self, to: usize, message: Vec<u8>) {
        // SAFETY: the bytes stay where they are when their vector moves, nothing changes them, and
        // `Sending` frees them only once the request, which holds the one reference, is complete.
        let bytes = unsafe { std::slice::from_raw_parts(message.as_ptr(), message.len()) };
        let request =
            self.communicator.process_at_rank(to as i32).immediate_send(StaticScope, bytes);
        self.sending.push(Sending { request, message });
        self.balance += 1;
    }

    fn receive(&mut self) -> Option<(usize, Vec<u8>)> {
        // Open MPI takes messages in only after a probe has failed, so the first may miss one.
        let probe = || self.communicator.any_process().immediate_matched_probe();
        let Some(found) = probe().or_else(probe) else {
            self.forget_sent();
            return None;
        };
        let (message, status) = found.matched_receive_vec();
        self.balance -= 1;
        Some((status.source_rank() as usize, message))
    }
}
