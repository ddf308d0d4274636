//! A sync or a comparison that has a bucket at one end, or at both.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use offcopy_core::unstable::bucket::{Demands, Running, run};
use offcopy_core::unstable::sys;
use offcopy_core::{
    Cause, CompareOptions, CompareReport, Error, Job, Operation, Report, SyncOptions, SyncReport,
};

use crate::bucket::Bucket;
use crate::client::{Service, Settings};
use crate::transfer::abort_abandoned;
use crate::tree::{End, Role};
use crate::url::Url;

const STOP_CHECK: Duration = Duration::from_millis(50);

/// The source and then its copy.
#[derive(Clone, Debug)]
pub enum Operands {
    Upload(PathBuf, Url),
    Download(Url, PathBuf),
    /// Both are at one service.
    Between(Url, Url),
}

/// What makes the ends of one operation.
type Open<'a, 'r> = &'a dyn Fn(&Url, Role) -> End<'r>;

fn with_service<T: Default>(
    job: &Job<'_>,
    (operands, settings, demands): (&Operands, &Settings, Demands),
    operate: impl for<'r> FnOnce(Running<'r>, Open<'_, 'r>) -> Result<T, Error>,
) -> (T, Report) {
    let (Operands::Upload(_, url) | Operands::Download(url, _) | Operands::Between(url, _)) =
        operands;
    run(job, |running| {
        let service = Service::new(settings)
            .map_err(|it| it.into_error(Operation::Connect, url.to_string().into()));
        let outcome = service.map(Arc::new).and_then(|service| {
            std::thread::scope(|scope| {
                let ((_at_work, ended), service) = (mpsc::channel::<()>(), &service);
                // Without this thread, a stop waits for the requests in flight.
                let _ = sys::spawn(scope, move || {
                    while ended.recv_timeout(STOP_CHECK) == Err(RecvTimeoutError::Timeout) {
                        running.is_stopped().then(|| service.stop());
                    }
                });
                operate(running, &|url, role| {
                    End::new(Bucket::new(running, service, &url.bucket, demands), url, role)
                })
            })
        });
        outcome.map_err(|error| running.fail(error)).unwrap_or_default()
    })
}

/// Makes the second operand equal to the first.
pub fn sync(
    job: &Job<'_>,
    operands: &Operands,
    settings: &Settings,
    options: &SyncOptions,
) -> SyncReport {
    let demands = Demands::from(options);
    let (mut synced, report) = with_service(job, (operands, settings, demands), |running, open| {
        let (url, to, synced) = match operands {
            Operands::Download(url, path) => {
                return Ok(running.download(&open(url, Role::Read), path, options));
            }
            Operands::Upload(path, url) => {
                let to = open(url, Role::Written);
                let synced = running.upload(path, &to, options)?;
                (url, to, synced)
            }
            Operands::Between(from, url) => {
                check_apart(from, url)?;
                let to = open(url, Role::Written);
                let synced = running.sync(&open(from, Role::Copied), &to, options);
                (url, to, synced)
            }
        };
        if !demands.dry_run && !running.is_stopped() {
            abort_abandoned(&to.bucket, url, !running.has_failed());
        }
        Ok(synced)
    });
    synced.report = report;
    synced
}

fn check_apart(source: &Url, copy: &Url) -> Result<(), Error> {
    let cause = match (source.holds(copy), copy.holds(source)) {
        (false, false) => return Ok(()),
        (true, true) => Cause::SameFile,
        (true, false) => Cause::IntoItself,
        (false, true) => Cause::InsideDestination,
    };
    Err(Error::new(Operation::Sync, source.to_string(), cause).with_destination(copy.to_string()))
}

/// Compares the two operands by their contents.
pub fn compare(
    job: &Job<'_>,
    operands: &Operands,
    settings: &Settings,
    options: &CompareOptions,
) -> CompareReport {
    let demands = Demands { looks_at_everything: true, ..Demands::default() };
    let (mut compared, report) =
        with_service(job, (operands, settings, demands), |running, open| {
            let open = |url| open(url, Role::Compared);
            match operands {
                Operands::Upload(path, url) => {
                    running.compare_with((&open(url), false), path, options)
                }
                Operands::Download(url, path) => {
                    running.compare_with((&open(url), true), path, options)
                }
                Operands::Between(first, second) => {
                    Ok(running.compare(&open(first), &open(second), options))
                }
            }
        });
    compared.report = report;
    compared
}
