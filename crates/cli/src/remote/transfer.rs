//! A sync that has one end on another host, for `sync` and `rsync`.

use std::ffi::OsString;

use offcopy_core::{Filter, Job, SyncOptions};
use offcopy_remote::{Connect, Names, Operands, Order, Receiving, Synced, Task};

use super::terms::Terms;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// The destination is far.
    Push,
    Pull,
}

pub struct Transfer {
    order: Order,
    /// Those of this host.
    options: SyncOptions,
    names: Names,
    destination: OsString,
    /// A second run would delete as many again as the limit allows.
    may_retry: bool,
}

impl Transfer {
    /// `protection` has the rules that keep this host's own records. The error is a message.
    pub fn new(
        way: Way,
        (sources, destination): (Operands, OsString),
        terms: &Terms,
        protection: Filter,
    ) -> Result<Self, String> {
        if terms.flags.reflink == "always" {
            return Err(
                "--reflink=always cannot be used with another host, whose blocks are its own"
                    .into(),
            );
        }
        let names = Names::default();
        let (task, options) = match way {
            Way::Push => (Task::Receive(sources, destination.clone()), terms.offering()?),
            Way::Pull => (Task::Offer(sources), terms.receiving(protection, &names)?),
        };
        let may_retry =
            terms.flags.deleting.max_delete.is_none() && !terms.flags.dry_run && !terms.sha256;
        Ok(Self { order: terms.order(task), options, names, destination, may_retry })
    }

    pub fn run(&self, job: &Job<'_>, far: &dyn Connect) -> Synced {
        let (Self { options, names, .. }, order) = (self, (&self.order, self.may_retry));
        match &self.order.task {
            Task::Receive(operands, _) => far.push(job, order, (operands, options)),
            Task::Offer(operands) => {
                let destination = self.destination.as_ref();
                let synced = far.pull(
                    job,
                    order,
                    &Receiving { operands, destination, options, names, pin: None },
                );
                Synced { free: crate::sync::plan::free_space(destination), ..synced }
            }
            Task::Probe(..) => unreachable!("a transfer is made with one of the others"),
        }
    }
}
