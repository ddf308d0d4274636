//! `pg branch`, `start`, `stop` and `reset`.

use std::net::IpAddr;
use std::path::Path;

use offcopy_pg::unstable::{InitScript, data_directory};
use offcopy_pg::{Branch, BranchOptions, Connection, Error, Outcome, Task};

use super::flags::{self, Setup};
use super::list;
use super::output::Output;
use super::users::{ActingUser, as_owner_of, with_passwords_of};

pub fn create(
    flags: &flags::Branch,
    task: &Task<'_>,
    output: &mut Output<'_>,
) -> Result<(), Error> {
    let options = BranchOptions::new().start(!flags.no_start).expire_after(flags.expire);
    let request = Request::read(&flags.setup, options)?;
    let source = data_directory(&flags.source)?;
    let (branch, outcome) = request.create(&source, &flags.directory, task, output)?;
    output.add_outcome(outcome);
    announce(&branch, output);
    Ok(())
}

/// What a new branch is to be. Its files are read as the user who named them, not as the owner.
pub struct Request {
    pub options: BranchOptions,
    connection: Connection,
}

impl Request {
    pub fn read(setup: &Setup, options: BranchOptions) -> Result<Self, Error> {
        let connection = setup.login.given()?.with_environment()?;
        let options = setup.init.iter().try_fold(setup.apply_to(options)?, BranchOptions::init)?;
        Ok(Self { options, connection })
    }

    /// Makes the branch as the owner of the data directory `source`.
    pub fn create(
        &self,
        source: &Path,
        directory: &Path,
        task: &Task<'_>,
        output: &mut Output<'_>,
    ) -> Result<(Branch, Outcome), Error> {
        as_owner_of(source, |owner| {
            let connection = with_passwords_of(owner, self.connection.clone());
            let options = self.options.clone().connection(connection);
            let provision = owner.map(|owner| owner.provide_directory(directory)).transpose()?;
            Branch::create(source, directory, &options, task).inspect_err(|_| {
                if let Some((owner, provision)) = owner.zip(provision.flatten())
                    && let Err(error) = owner.take_back(directory, provision)
                {
                    output.fail(&error);
                }
            })
        })
    }
}

pub fn start(
    directory: &Path,
    port: Option<u16>,
    listen: Option<IpAddr>,
    task: &Task<'_>,
    output: &mut Output<'_>,
) -> Result<(), Error> {
    let (mut branch, _owner) = open_as_owner(directory)?;
    branch.start_at(port, listen, task)?;
    announce(&branch, output);
    Ok(())
}

pub fn stop(directory: &Path, task: &Task<'_>) -> Result<(), Error> {
    open_as_owner(directory)?.0.stop(task)
}

pub fn reset(flags: &flags::Reset, task: &Task<'_>, output: &mut Output<'_>) -> Result<(), Error> {
    let connection = flags.login.given()?.with_environment()?;
    let script = flags.init.as_deref().map(InitScript::read).transpose()?;
    let (mut branch, owner) = open_as_owner(&flags.directory)?;
    let connection = with_passwords_of(owner.as_ref(), connection);
    output.add_outcome(branch.reset_with(&connection, script, task)?);
    announce(&branch, output);
    Ok(())
}

fn open_as_owner(directory: &Path) -> Result<(Branch, Option<ActingUser>), Error> {
    let branch = Branch::open(directory)?;
    ActingUser::owner_of(branch.path()).map(|owner| (branch, owner))
}

fn announce(branch: &Branch, output: &mut Output<'_>) {
    if output.json {
        output.field("branch", list::json(branch));
    } else {
        output.console.print(&branch.uri());
    }
}
