//! Starting and running a gateway.

use std::fmt;
use std::net::{SocketAddr, TcpListener};

use offcopy_core::Cancel;

use crate::error::Error;
use crate::event::Event;
use crate::options::GatewayOptions;
use crate::server::Server;

/// A gateway that holds its root and its port.
pub struct Gateway {
    server: Server,
    socket: TcpListener,
    address: SocketAddr,
    warnings: Vec<String>,
}

impl fmt::Debug for Gateway {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gateway").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Gateway {
    /// Takes the port and the root, and clears away what a crash has left there.
    pub fn bind(options: &GatewayOptions) -> Result<Self, Error> {
        options.check()?;
        let listening = TcpListener::bind(options.address).and_then(|socket| {
            // The standard backlog of 128 drops connections when many clients start at once.
            rustix::net::listen(&socket, i32::MAX)?;
            socket.set_nonblocking(true)?;
            Ok((socket.local_addr()?, socket))
        });
        let cannot_listen = |error| Error::io(format!("listen on {}", options.address), &error);
        let (address, socket) = listening.map_err(cannot_listen)?;
        let server = Server::new(options)?;
        let warnings = server.api.store.recover().map_err(|e| Error::root(&options.root, &e))?;
        Ok(Self { server, socket, address, warnings })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` is set, and then gives the requests in progress ten seconds to finish.
    /// It leaves no thread behind, and fails only at its start. `listener` is called from many
    /// threads, and a request waits for it.
    pub fn serve(self, stop: &Cancel, listener: impl Fn(&Event<'_>) + Sync) -> Result<(), Error> {
        self.warnings.iter().for_each(|warning| listener(&Event::Warning(warning)));
        self.server.run(self.socket, stop, &listener)
    }
}
