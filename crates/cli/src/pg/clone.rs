//! `pg clone`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use offcopy_pg::unstable::{NOT_ADMITTED, socket_and_user};
use offcopy_pg::{CloneOptions, Error, Task, clone_database};

use super::flags;
use super::output::Output;
use super::users::{ActingUser, with_passwords_of};

pub fn run(flags: flags::Clone, task: &Task<'_>, output: &mut Output<'_>) -> Result<(), Error> {
    let port = flags.port.map(|port| port.to_string()).unwrap_or_default();
    let connection = flags.login.given()?.set("host", &flags.host.unwrap_or_default())?;
    let connection = connection.set("port", &port)?.with_environment()?;
    // Only a socket tells the server who calls, and for the role `root` that has to be root.
    let (socket, user) = socket_and_user(&connection);
    let socket = socket.filter(|_| user != Some("root"));
    let owner = socket.as_deref().map(ActingUser::owner_of).transpose()?.flatten();
    let options = CloneOptions::new()
        .connection(with_passwords_of(owner.as_ref(), connection))
        .reflink(flags.sharing.reflink)
        .owner(flags.owner)
        .data_directory(flags.data_dir);
    let cloned = clone_database(&flags.template, &flags.new, &options, task);
    let is_anothers = |socket: PathBuf| {
        fs::metadata(socket).is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw())
    };
    output.wants_sudo = cloned.as_ref().is_err_and(|error| error.sqlstate() == Some(NOT_ADMITTED))
        && socket.is_some_and(is_anothers);
    output.add_outcome(cloned?);
    output.field("database", flags.new.into());
    Ok(())
}
