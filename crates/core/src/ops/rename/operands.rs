//! Going through the operands of a move.

use std::path::Path;

use super::MoveOptions;
use super::mover::Mover;
use crate::coordinator::Coordinator;
use crate::ops::operands::Operand;

/// With no more operands than this, each is finished before the next begins.
const ONE_BY_ONE: usize = 8;
/// Otherwise this many are copied together, and share the wait for durability.
const TOGETHER: usize = 1024;

pub(crate) fn rename(
    coordinator: &Coordinator<'_>,
    pairs: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<Path>)>,
    options: &MoveOptions,
) {
    let (engine, run) = (coordinator.engine, &coordinator.engine.run);
    let operands = Operand::from_pairs(engine, pairs);
    let in_order =
        run.settings.ordered || operands.len() <= ONE_BY_ONE || Operand::collide(&operands);
    let (mover, mut crossings) = (Mover { engine, coordinator, options }, Vec::new());
    for operand in operands.iter().take_while(|_| !run.is_stopped()) {
        let plan = |(metadata, landing)| mover.plan_crossing(operand, metadata, landing);
        match mover.rename(operand).and_then(|unmoved| unmoved.map(plan).transpose()) {
            Ok(crossing) => crossings.extend(crossing),
            Err(error) => _ = run.fail(error),
        }
        if in_order || crossings.len() >= TOGETHER {
            mover.cross(std::mem::take(&mut crossings));
        }
        run.pulse();
    }
    mover.cross(crossings);
}
