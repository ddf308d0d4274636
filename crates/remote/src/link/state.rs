//! What a link's threads and its users share.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{Sender, SyncSender};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use offcopy_core::Cancel;
use offcopy_core::unstable::lock;

use super::window::{self, Window};
use crate::trouble::Trouble;
use crate::wire::{Failure, HEADER, LONGEST_FRAME, Message, Reply, encode};

/// How often a thread that waits looks whether it should stop.
pub const TICK: Duration = Duration::from_millis(100);
/// The bytes of each sort that may wait to be sent, before their senders do.
const MOST_QUEUED: usize = 8 << 20;
/// Short messages share a frame of about this size, and so compress better.
const FRAME: usize = 128 << 10;
/// How long a message that nobody waits for may wait for company. Each frame costs a packet, and
/// wakes four processes.
const LINGER: Duration = Duration::from_millis(50);

/// When to give up waiting.
#[derive(Clone)]
pub struct Patience {
    pub cancel: Cancel,
    /// How long the peer may be silent.
    pub timeout: Duration,
}

pub struct Waiter {
    pub replies: Sender<(Result<Reply, Failure>, bool)>,
    pub bytes_left: u64,
    /// The data of files that the replies should bring.
    pub data: u64,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Vec<u8>>,
    bytes: usize,
}

#[derive(Default)]
pub struct Outbox {
    /// What stays in order, and then data.
    queues: [Queue; 2],
    /// One for each channel. The first does not use its own.
    pub windows: Vec<Window>,
}

pub struct Shared {
    pub outbox: Mutex<Outbox>,
    /// For the first channel, and for the others.
    has_work: [Condvar; 2],
    pub has_room: Condvar,
    /// `None` once the link has ended.
    pub waiting: Mutex<Option<HashMap<u64, Waiter>>>,
    pub next_id: AtomicU64,
    pub inbox: SyncSender<Message>,
    pub patience: Patience,
    pub trouble: OnceLock<Trouble>,
    pub ended: Cancel,
    pub traffic: AtomicU64,
}

impl Shared {
    pub fn new(inbox: SyncSender<Message>, patience: Patience) -> Self {
        let (outbox, has_work, has_room, next_id, trouble, ended, traffic) = Default::default();
        let waiting = Mutex::new(Some(HashMap::new()));
        Self {
            outbox,
            has_work,
            has_room,
            waiting,
            next_id,
            inbox,
            patience,
            trouble,
            ended,
            traffic,
        }
    }

    pub fn fail(&self, trouble: Trouble) {
        // The signal that cancels a job reaches its ssh too.
        self.trouble.get_or_init(|| {
            if self.patience.cancel.is_cancelled() { Trouble::Cancelled } else { trouble }
        });
        self.ended.cancel();
        lock(&self.waiting).take();
        let _outbox = lock(&self.outbox);
        self.has_work.iter().chain([&self.has_room]).for_each(Condvar::notify_all);
    }

    pub fn queue(&self, message: &Message) {
        let (bytes, sort) = (encode(message), usize::from(message.is_bulk()));
        if bytes.len() > LONGEST_FRAME - 2 * FRAME {
            return self
                .fail(Trouble::Unreachable("a path or a message is too long to send".into()));
        }
        let is_full =
            |it: &mut Outbox| it.queues[sort].bytes > MOST_QUEUED && self.trouble.get().is_none();
        let mut outbox = self
            .has_room
            .wait_while(lock(&self.outbox), is_full)
            .unwrap_or_else(PoisonError::into_inner);
        if self.trouble.get().is_none() {
            outbox.queues[sort].bytes += bytes.len();
            outbox.queues[sort].messages.push_back(bytes);
            if !message.can_wait() || outbox.queues[sort].bytes >= FRAME {
                self.has_work[sort & usize::from(outbox.windows.len() > 1)].notify_all();
            }
        }
    }

    /// The data of files that waits to be sent, or has been asked for and has not arrived.
    pub fn backlog(&self) -> u64 {
        let asked: u64 = lock(&self.waiting).iter().flatten().map(|(_, it)| it.data).sum();
        asked + lock(&self.outbox).queues[1].bytes as u64
    }

    /// Answers a `Mark`. The reader does this, and so must not wait for room.
    pub fn acknowledge(&self, channel: u32) -> Result<(), Trouble> {
        let (bytes, ordered) = (encode(&Message::Seen(channel)), &mut lock(&self.outbox).queues[0]);
        ordered.bytes += bytes.len();
        ordered.messages.push_front(bytes);
        self.has_work[0].notify_one();
        if ordered.messages.len() < MOST_QUEUED {
            Ok(())
        } else {
            Err(Trouble::Violation("too many marks"))
        }
    }

    pub fn note_seen(&self, channel: u32) -> Result<(), Trouble> {
        let noted =
            window::arrived(&mut lock(&self.outbox).windows, channel as usize, Instant::now());
        self.has_work[1].notify_all();
        noted.ok_or(Trouble::Violation("an answer to no mark"))
    }

    /// The next frame for a channel, with room for its header, and whether it has data. It holds no
    /// message if there was none for `idle`, and there is no frame once the link has ended.
    pub fn next_frame(&self, channel: usize, idle: Duration) -> Option<(Vec<u8>, bool)> {
        let is_first = channel == 0;
        let sort = |it: &Outbox| {
            let takes_data = if is_first {
                it.windows.len() == 1
            } else {
                it.windows[channel].is_open(Instant::now())
            };
            (0..2)
                .find(|&sort| [is_first, takes_data][sort] && !it.queues[sort].messages.is_empty())
        };
        let (began, mut outbox) = (Instant::now(), lock(&self.outbox));
        while sort(&outbox).is_none() && self.trouble.get().is_none() && began.elapsed() < idle {
            let waited = self.has_work[usize::from(!is_first)].wait_timeout(outbox, LINGER);
            outbox = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        let (mut taken, mut len) = (Vec::new(), 0);
        let sort = sort(&outbox);
        if let Some(sort) = sort {
            let queue = &mut outbox.queues[sort];
            while len < FRAME
                && let Some(message) = queue.messages.pop_front()
            {
                len += message.len();
                taken.push(message);
            }
            if queue.bytes > MOST_QUEUED {
                self.has_room.notify_all();
            }
            queue.bytes -= len;
            if !is_first {
                outbox.windows[channel].sent(Instant::now(), len);
                taken.push(encode(&Message::Mark(channel as u32)));
            }
        }
        drop(outbox);
        let mut frame = Vec::with_capacity(HEADER + taken.iter().map(Vec::len).sum::<usize>());
        frame.extend([0; HEADER]);
        taken.iter().for_each(|message| frame.extend(message));
        self.trouble.get().is_none().then_some((frame, sort == Some(1)))
    }
}
