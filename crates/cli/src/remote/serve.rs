//! `offcopy serve stdio`: the far end of a sync, a comparison or a probe.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};
use offcopy_core::{Error, Filter, Job, ProbeOptions};
use offcopy_remote::{Names, Operands, Order, Pin, Receiving, Session, Task, Trouble, VERSION};

use super::root::{Root, forbidden_option};
use super::terms::Terms;
use crate::console::Console;
use crate::describe::{describe, describe_io};
use crate::quote::{harmless, quoted};
use crate::shared::Shared;
use crate::sync::flags::IgnoreMissing;
use crate::sync::plan;
use crate::{FAILURE, Invocation, signals};

/// Be the far end of a sync over ssh
///
/// The offcopy of another host runs this by itself. To limit what a key may do, make it the key's
/// forced command in authorized_keys:
///
///   restrict,command="offcopy serve stdio --root /srv/backup" ssh-ed25519 AAAA...
#[derive(Parser)]
#[command(verbatim_doc_comment)]
struct Arguments {
    /// Keep every path inside DIR, and make no device, set-id bit or attribute that grants rights
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Refuse to change anything
    #[arg(long)]
    read_only: bool,
    /// Refuse the options that delete, and --remove-source-files
    #[arg(long)]
    no_delete: bool,
    /// Only say by the exit status whether this version of the protocol is spoken
    #[arg(long, value_name = "VERSION", hide = true)]
    speaks: Option<u32>,
}

pub fn define() -> clap::Command {
    Arguments::command()
}

pub fn run(invocation: Invocation) -> u8 {
    let arguments: Arguments = match invocation.parse(define()) {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    if let Some(version) = arguments.speaks {
        return u8::from(version != VERSION);
    }
    let console = Console::new(&invocation, &Shared::default());
    serve(&arguments)
        .map_err(|message| console.complain(&harmless(message)))
        .map_or(FAILURE, |()| 0)
}

fn serve(arguments: &Arguments) -> Result<(), String> {
    let open = |path| {
        Root::open(path).map_err(|it| format!("cannot open {}: {}", quoted(path), describe_io(&it)))
    };
    let root = arguments.root.as_deref().map(open).transpose()?;
    let pipes = || {
        Ok((
            std::io::stdin().as_fd().try_clone_to_owned()?,
            std::io::stdout().as_fd().try_clone_to_owned()?,
        ))
    };
    let pipes = pipes().map_err(|error| describe_io(&error))?;
    let served = offcopy_remote::accept(pipes, signals::cancel_on_signals()).and_then(|accepted| {
        let Some((session, order)) = accepted else { return Ok(()) };
        let mut session = Some(session);
        match (
            carry_out(arguments, root.as_ref(), &order, &mut || {
                session.take().expect("there is one task")
            }),
            session,
        ) {
            (Err(why), Some(session)) => session.refuse(why),
            (done, _) => done.unwrap_or(Ok(())),
        }
    });
    served.map_err(|trouble| trouble.to_string())
}

impl Arguments {
    /// Why an order is not allowed here, if it is not.
    fn objection(&self, task: &Task, terms: &Terms, filter: &Filter) -> Option<String> {
        let deleting = &terms.flags.deleting;
        let (operands, deletes) = match task {
            Task::Probe(..) if self.read_only || self.root.is_some() => {
                return Some("it allows no probe".into());
            }
            Task::Probe(..) => return None,
            Task::Receive(..) if self.read_only => return Some("it is read-only".into()),
            Task::Receive(operands, _) => (operands, deleting.mirrors() || deleting.force),
            Task::Offer(operands) => (operands, false),
        };
        let option = match () {
            () if deletes && self.no_delete => Some("option that deletes"),
            () if deleting.remove_source_files && (self.no_delete || self.read_only) => {
                Some("--remove-source-files")
            }
            () => forbidden_option(terms, operands, filter).filter(|_| self.root.is_some()),
        };
        option.map(|option| format!("it allows no {option}"))
    }
}

/// No shell has seen the path.
fn expand_home(path: &mut OsString) {
    let mut names = Path::new(path).iter();
    let home = match names.next().and_then(|first| first.to_str()?.strip_prefix('~')) {
        Some("") => std::env::home_dir(),
        Some(user) => nix::unistd::User::from_name(user).ok().flatten().map(|it| it.dir),
        None => None,
    };
    let ends_in_slash = path.as_encoded_bytes().ends_with(b"/");
    if let Some(home) = home {
        *path = names
            .chain(ends_in_slash.then_some("".as_ref()))
            .fold(home, |path, name| path.join(name))
            .into();
    }
}

/// The outer error is a refusal, and comes before `session` has been taken.
fn carry_out(
    arguments: &Arguments,
    root: Option<&Root>,
    order: &Order,
    session: &mut dyn FnMut() -> Session,
) -> Result<Result<(), Trouble>, String> {
    let terms = Terms::of(order)?;
    arguments.objection(&order.task, &terms, &terms.filter(Filter::new())?).map_or(Ok(()), Err)?;
    match (order.task.clone(), root) {
        (Task::Probe(mut path), _) => {
            expand_home(&mut path);
            let job = Job::new().cancel_on(signals::cancel_on_signals());
            let probed = job.probe(&path, &path, &ProbeOptions::new());
            Ok(session().probed(probed.map(|report| crate::findings::to_json(&report).to_string())))
        }
        (Task::Offer(mut operands), _) => {
            let options = terms.offering()?;
            let at_home = |operands: &mut Operands| {
                operands.tops_mut().into_iter().for_each(expand_home);
                operands.sources()
            };
            let sources = if let Some(root) = root {
                root.sources(&operands)
            } else {
                at_home(&mut operands)
            };
            Ok(session().offer(sources, &options))
        }
        (Task::Receive(operands, mut destination), None) => {
            expand_home(&mut destination);
            let (names, destination) = (Names::default(), Path::new(&destination));
            let options = &terms.receiving(Filter::new(), &names)?;
            let receiving =
                Receiving { operands: &operands, destination, options, names: &names, pin: None };
            let policy = IgnoreMissing(terms.ignore_missing_args);
            let free = || plan::free_space(destination);
            Ok(session().receive(
                &terms.job().policy(&policy),
                &receiving,
                (&Default::default(), free),
            ))
        }
        (Task::Receive(operands, destination), Some(root)) => {
            receive_inside(root, terms, (&operands, destination.as_ref()), session)
        }
    }
}

fn receive_inside(
    root: &Root,
    mut terms: Terms,
    (operands, destination): (&Operands, &Path),
    session: &mut dyn FnMut() -> Session,
) -> Result<Result<(), Trouble>, String> {
    let (flags, names) = (&mut terms.flags, Names::default());
    let (makes_any, makes_path) =
        (!flags.dry_run, std::mem::take(&mut flags.mkpath) && !flags.dry_run);
    let keeping = &mut flags.keeping;
    let earlier = keeping.link_dest.iter_mut().chain(&mut keeping.clone_dest).map(|path| (path, 0));
    let backups =
        keeping.backup_dir.iter_mut().map(|path| (path, if makes_any { usize::MAX } else { 0 }));
    for (path, makes) in earlier.chain(backups) {
        *path = root
            .directory(&destination.join(&path), makes)
            .map_err(|error| describe(&error))?
            .into();
    }
    let options = &terms.receiving(Filter::new(), &names)?.unprivileged();
    let place = |is_directory: bool| -> Result<PathBuf, Error> {
        match is_directory {
            true => {
                root.directory(destination, if makes_path { usize::MAX } else { makes_any.into() })
            }
            false => Ok(root.file(destination, makes_path)?.0),
        }
    };
    let pin = Some(Pin { is_directory: root.is_directory(destination), place: &place });
    let receiving = Receiving { operands, destination, options, names: &names, pin };
    let policy = IgnoreMissing(terms.ignore_missing_args);
    let free = || plan::free_space(&root.directory("/".as_ref(), 0).ok()?);
    Ok(session().receive(&terms.job().policy(&policy), &receiving, (&root.aliases, free)))
}
