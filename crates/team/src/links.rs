//! Hard links across ranks: an id for each file that all agree on, and the claim to copy it first.

use std::sync::Arc;

use offcopy_core::unstable::lock;
use offcopy_core::unstable::peers::{Claim, Engine, FileId, FirstName, LocalEntry, Location};
use offcopy_core::{Cause, Error, Operation};

use crate::address::Address;
use crate::codec::{decode, encode};
use crate::devices::Numbers;
use crate::message::{Message, WalkMessage};
use crate::neighbours::LEADER;
use crate::registry::{Request, home_of};
use crate::team::Team;

/// Claims the file with this id, and waits if another of its names is being copied.
pub fn claim<'a>(
    team: &'a Team,
    engine: &Engine<'_>,
    id: &FileId,
) -> Result<Claim<'a, Location>, Error> {
    let key = encode(id);
    let home = home_of(&key, team.size());
    let replies = team.request(home, Request::Claim(key.clone()));
    let stopped = || Error::new(Operation::Copy, "", Cause::Stopped);
    let Some(copy) = replies.next::<Option<Vec<u8>>>(engine).ok_or_else(stopped)? else {
        return Ok(Claim::First(FirstName::new(move |outcome| {
            let value = |(copy, names_left): (Option<Location>, u64)| {
                (encode(&copy.as_ref().map(Address::of_location)), names_left)
            };
            team.send(home, Message::Request(0, Request::Settle(key, outcome.map(value))));
        })));
    };
    let reach = |copy: Address| match copy.reach(engine) {
        Ok(open) => Ok(Location::of(open.entry(&copy.name))),
        Err(errno) => {
            Err(Error::new(Operation::Stat, copy.path(), Cause::Os(errno.raw_os_error()))
                .with_detail("it is the copy of another name of a hard link"))
        }
    };
    decode::<Option<Address>>(&copy).map(reach).transpose().map(Claim::Later)
}

/// Puts the [leader's numbers](crate::devices) into this host's `id` of `entry`. A file that the
/// leader cannot find is kept apart, since a link that is missed is better than a false one.
pub fn common_id(
    team: &Team,
    engine: &Engine<'_>,
    entry: LocalEntry<'_>,
    mut id: FileId,
) -> FileId {
    if team.is_leader() {
        return id;
    }
    let ask = || {
        let follow = entry.stat(false).is_ok_and(|own| {
            own.is_symlink() && (own.identity.device, own.identity.inode) != (id.device, id.inode)
        });
        let replies = team.expect_replies();
        team.tell(LEADER, WalkMessage::Identify(replies.id, Address::of(entry), follow));
        replies.next(engine).flatten()
    };
    let device = Arc::clone(lock(&team.devices).entry(id.device).or_default());
    // Locked while asking, so that the leader has one such request from a rank at a time.
    let numbers = lock(&device).translate((id.inode, id.is_certain), ask);
    match numbers {
        Some(numbers) => (id.host, (id.device, id.inode)) = (LEADER, numbers),
        None => id.host = team.rank(),
    }
    id
}

/// The leader's side of [`common_id`].
pub fn identify(engine: &Engine<'_>, address: &Address, follow: bool) -> Option<Numbers> {
    let found = address.reach(engine).ok()?.entry(&address.name).stat(follow).ok()?;
    Some((found.identity.device, found.identity.inode))
}
