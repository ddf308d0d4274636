//! The steps of a probe, in their order.

use std::path::Path;

use super::causes::Sides;
use super::mounts::extra_mounts;
use super::site::Site;
use super::survival::{Survival, Tried};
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
    let (holes, reflink, offload) = (trials.holes(), trials.reflink(), trials.offload());
    drop(trials);
    let survival = Survival::new(Sides { from, to }, options.read_only_source);
    let found = |tried: Tried| tried.unwrap_or_else(|untried| untried);
    let report = ProbeReport {
        source: from.describe(),
        destination: to.describe(),
        holes,
        reflink,
        offload,
        owners: found(survival.owners()),
        modes: found(survival.modes()),
        acls: found(survival.acls()),
        xattrs: found(survival.xattrs()),
        hard_links: found(survival.hard_links()),
        symlinks: found(survival.symlinks()),
        case: found(survival.case()),
        times: found(survival.times()),
        atomic: found(survival.atomic()),
        extra_mounts: extra_mounts(to),
    };
    match engine.run.is_stopped() {
        true => Err(from.dir.itself().error(Operation::Copy, Cause::Stopped)),
        false => Ok(report),
    }
}
