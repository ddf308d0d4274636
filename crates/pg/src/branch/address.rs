//! Where a branch listens, and what its clients are told.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::layout::Layout;
use super::record::Record;
use super::settings;
use crate::client::{encode_name, encode_query_value};
use crate::error::{Result, bail, describe};

/// The number in the socket's name where the branch has no port.
const DEFAULT_PORT: u16 = 5432;

/// The address of the branch's port, if it has one.
fn listen_address(record: &Record) -> Option<IpAddr> {
    let has_port = record.options.port.is_some() || record.options.hands_out_tcp();
    has_port.then(|| record.options.listen.unwrap_or(Ipv4Addr::LOCALHOST.into()))
}

pub(super) fn port_number(record: &Record) -> u16 {
    record.port().map_or(DEFAULT_PORT, NonZeroU16::get)
}

/// Configures the data directory `data` to listen at the branch's address.
pub(super) fn write(layout: Layout<'_>, data: &Path) -> Result<()> {
    let (listen, port) = (listen_address(layout.record), port_number(layout.record));
    settings::write_address(data, &layout.socket_directory(), listen, port)
}

/// Picks a free port for a branch that wants one: its earlier one if possible.
///
/// While the returned socket is open, the kernel gives that port to nobody who asks for a free one.
/// The server can still bind it, because both set `SO_REUSEADDR` and this socket does not listen.
pub(super) fn reserve_port(record: &mut Record) -> Result<Option<OwnedFd>> {
    let Some(address) = listen_address(record).filter(|_| record.options.port.is_none()) else {
        return Ok(None);
    };
    let bind = |port| -> std::io::Result<TcpListener> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        net::sockopt::set_socket_reuseaddr(&socket, true)?;
        net::bind(&socket, &SocketAddr::new(address, port))?;
        Ok(socket.into())
    };
    let socket = bind(record.picked_port.map_or(0, NonZeroU16::get)).or_else(|_| bind(0));
    match socket.and_then(|socket| Ok((socket.local_addr()?.port(), socket))) {
        Ok((port, socket)) => {
            record.picked_port = NonZeroU16::new(port);
            Ok(Some(socket.into()))
        }
        Err(error) => bail!(Invalid, "cannot listen on {address}: {}", describe(&error)),
    }
}

/// The address that clients on this machine are given, if they are to use TCP.
fn tcp_address(record: &Record) -> Option<IpAddr> {
    Some(match listen_address(record).filter(|_| record.options.hands_out_tcp())? {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    })
}

/// libpq's `host`: an address, or the directory of the socket.
fn host(layout: Layout<'_>) -> String {
    let socket = || layout.socket_directory().to_string_lossy().into_owned();
    tcp_address(layout.record).map_or_else(socket, |address| address.to_string())
}

pub(super) fn uri(layout: Layout<'_>) -> String {
    let record = layout.record;
    let (database, port) = (encode_name(&record.contents.database), port_number(record));
    let password = record.password.as_ref().map(|password| encode_name(&password.0));
    if let Some((address, password)) = tcp_address(record).zip(password.as_ref()) {
        let (user, address) = (encode_name(record.login()), SocketAddr::new(address, port));
        return format!("postgresql://{user}:{password}@{address}/{database}");
    }
    let (host, user) = (encode_query_value(&host(layout)), encode_query_value(record.login()));
    let password = password.map(|password| format!("&password={password}")).unwrap_or_default();
    format!("postgresql:///{database}?host={host}&port={port}&user={user}{password}")
}

/// The environment variables that lead a client to the branch.
pub(super) fn variables(layout: Layout<'_>) -> Vec<(&'static str, String)> {
    let record = layout.record;
    let mut variables = vec![
        ("DATABASE_URL", uri(layout)),
        ("PGHOST", host(layout)),
        ("PGPORT", port_number(record).to_string()),
        ("PGDATABASE", record.contents.database.clone()),
        ("PGUSER", record.login().into()),
    ];
    variables.extend(record.password.iter().map(|password| ("PGPASSWORD", password.0.clone())));
    variables
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::branch::options::BranchOptions;

    fn record(options: BranchOptions) -> Record {
        Record::new("/source".into(), options).unwrap()
    }

    #[test]
    fn reserved_ports_differ_and_one_that_was_taken_meanwhile_is_replaced() {
        let mut records = vec![record(BranchOptions::new().any_port(true)); 300];
        let held: Vec<_> = records.iter_mut().map(|it| reserve_port(it).unwrap()).collect();
        assert_eq!(records.iter().map(port_number).collect::<BTreeSet<_>>().len(), held.len());

        let port = port_number(&records[0]);
        reserve_port(&mut records[0]).unwrap();
        assert_eq!(port_number(&records[0]), port);
        let _server = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
        reserve_port(&mut records[0]).unwrap();
        assert_ne!(port_number(&records[0]), port);
    }

    #[test]
    fn a_uri_for_tcp_escapes_its_names_and_has_an_address_to_connect_to() {
        for (listen, host) in
            [("0.0.0.0", "127.0.0.1"), ("::", "[::1]"), ("192.0.2.1", "192.0.2.1")]
        {
            let options = BranchOptions::new().listen(listen.parse().ok()).port(NonZeroU16::new(7));
            let mut record = record(options.role("a@b/c:").unwrap());
            record.contents.database = "d/?e".into();
            let password = &record.password.as_ref().unwrap().0;
            assert_eq!(
                uri(Layout { path: "/branch".as_ref(), record: &record }),
                format!("postgresql://a%40b%2Fc%3A:{password}@{host}:7/d%2F%3Fe")
            );
        }
    }
}
