//! The steps of a probe, in their order.

use std::path::Path;

use super::site::Site;
use super::trials::Trials;
use super::{ProbeOptions, ProbeReport};
use crate::dir::c_path;
use crate::engine::Engine;
use crate::error::{Cause, Operation, Result};
use crate::run::Settings;

pub(crate) fn probe(
    settings: &Settings<'_>,
    [source, destination]: [&Path; 2],
    options: &ProbeOptions,
) -> Result<ProbeReport> {
    let settings = Settings { listener: None, ..settings.clone() };
    let engine = &Engine::new(&settings);
    let source = c_path(source, Operation::Stat)?;
    let destination = c_path(destination, Operation::Stat)?;
    let from = &Site::open(engine, &source, true)?;
    let to = &Site::open(engine, &destination, false)?;
    let trials = Trials::new(engine, from, to, options.read_only_source);
    let report = ProbeReport {
        source: from.describe(),
        destination: to.describe(),
        holes: trials.holes(),
        reflink: trials.reflink(),
        offload: trials.offload(),
    };
    drop(trials);
    match engine.run.is_stopped() {
        true => Err(from.dir.itself().error(Operation::Copy, Cause::Stopped)),
        false => Ok(report),
    }
}
