//! Starting a branch's server, perhaps at another address than before.

use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::Path;

use super::layout::Layout;
use super::maintenance::Maintenance;
use super::record::{Password, Record};
use super::{address, login, server, settings};
use crate::error::{Result, bail};
use crate::task::Task;

/// Starts the server unless it is running, and returns the record as it then is. Port 0 asks for a
/// free one.
pub(super) fn start(
    layout: Layout<'_>,
    port: Option<u16>,
    listen: Option<IpAddr>,
    task: &Task<'_>,
) -> Result<Record> {
    let (Layout { path, record: old }, data) = (layout, layout.complete_data()?);
    let mut new = old.clone();
    new.options.port = port.map_or(old.options.port, NonZeroU16::new);
    new.options.any_port |= port == Some(0);
    new.options.listen = listen.or(old.options.listen);
    let address = |it: &Record| (it.port(), it.options.listen, it.options.hands_out_tcp());
    if server::is_running(&data) {
        if address(&new) != address(old) {
            bail!(InUse, "{path:?} is running; stop it to change its port");
        }
        return Ok(old.clone());
    }
    let _port = address::reserve_port(&mut new)?;
    if new.options.listen != old.options.listen {
        // The rules of an older branch admit only 127.0.0.1.
        settings::write_access_rules(&data)?;
    }
    if new.options.needs_password() && new.password.is_none() {
        new.password = Some(set_fresh_password(path, &new, task)?);
    }
    launch(Layout { path, record: &new }, task)?;
    if address(&new) != address(old) || old.path.as_ref().is_some_and(|recorded| recorded != path) {
        new.write(path)?;
    }
    Ok(new)
}

fn set_fresh_password(path: &Path, record: &Record, task: &Task<'_>) -> Result<Password> {
    let (layout, password) = (Layout { path, record }, Password::random()?);
    layout.relink_tablespaces()?;
    let set = || {
        let bindir = &record.contents.bindir;
        let maintenance = Maintenance::begin(layout, layout.data(), bindir, Vec::new(), task)?;
        maintenance.execute_anywhere(&login::set_password(record.login(), &password))?;
        maintenance.finish()
    };
    // The first failure is the one to report.
    set().inspect_err(|_| drop(server::stop(&layout.data(), &task.uncancellable())))?;
    Ok(password)
}

/// Starts the server of a stopped branch at the address that its record gives.
pub(super) fn launch(layout: Layout<'_>, task: &Task<'_>) -> Result<()> {
    let (bindir, data) = (&layout.record.contents.bindir, layout.data());
    layout.relink_tablespaces()?;
    layout.make_socket_directory()?;
    address::write(layout, &data)?;
    let started = server::start(bindir, &data, &[], &layout.log_file(), task);
    // The failure to start is the one to report.
    started.inspect_err(|_| drop(layout.remove_spare_socket_directory(&task.uncancellable())))
}
