//! Further channels at the far end. ssh starts a process for each, which hands its two pipes to the
//! session's own process, over an abstract socket, and waits until that ends.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt,
};

const MOST_CHANNELS: usize = 32;

/// Every user can list sockets, so the name does not give the session's number away.
fn address(session: u128) -> io::Result<SocketAddr> {
    let name = hex::encode(crate::chunks::hash(&session.to_le_bytes()));
    SocketAddr::from_abstract_name(format!("offcopy-stdio-{name}"))
}

fn check_user(peer: &UnixStream) -> io::Result<()> {
    let is_own = sockopt::socket_peercred(peer)?.uid == rustix::process::geteuid();
    if is_own { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// Gives `add` the pipes of each channel that joins, on a thread of its own.
pub fn listen(session: u128, add: impl Fn((OwnedFd, OwnedFd)) + Send + 'static) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&address(session)?)?;
    let receive = |peer: &UnixStream| {
        check_user(peer).ok()?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(peer, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)
            .ok()?;
        let RecvAncillaryMessage::ScmRights(mut pipes) = control.drain().next()? else {
            return None;
        };
        pipes.next().zip(pipes.next())
    };
    let accept = move || {
        let joined = listener
            .incoming()
            .map_while(Result::ok)
            .filter(|peer| receive(peer).map(&add).is_some());
        // Each waits for its socket to be closed, which the end of this process does.
        std::mem::forget(Vec::from_iter(joined.take(MOST_CHANNELS)));
    };
    std::thread::Builder::new().spawn(accept).map(drop)
}

/// Hands the pipes to a session, and returns when that has ended.
pub fn join(session: u128, (input, output): (OwnedFd, OwnedFd)) -> io::Result<()> {
    let mut owner = UnixStream::connect_addr(&address(session)?)?;
    check_user(&owner)?;
    let (pipes, mut space) = (
        [input.as_fd(), output.as_fd()],
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))],
    );
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&pipes));
    sendmsg(&owner, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    owner.read(&mut [0]).map(drop)
}
