//! `offcopy sync` with one operand on another host.

use std::ffi::OsString;
use std::path::Path;

use offcopy_core::{Filter, Selection};
use offcopy_remote::{Operands, Tree};

use super::flags::Flags;
use super::records::protecting;
use crate::describe::describe;
use crate::far::Far;
use crate::lists;
use crate::remote::terms::Terms;
use crate::remote::transfer::{Transfer, Way};

/// `far` is the operand at `index`, and `local` the other. `only` stands in for `--files-from`. The
/// error is a message.
pub fn prepare(
    flags: &Flags,
    (index, far): (usize, &Far),
    local: &Path,
    only: Option<Vec<OsString>>,
) -> Result<Transfer, String> {
    let (way, source, destination, protection) = match index {
        0 => (Way::Pull, far.path.clone(), local.into(), protecting(flags.records.paths(), local)?),
        _ => (Way::Push, local.into(), far.path.clone(), Filter::new()),
    };
    let terms = Terms::new(flags, flags.rules.gather(&mut lists::read)?);
    let read = |path| {
        flags.rules.with_list(path, &mut lists::read, |list| Ok(list.map(OsString::from).collect()))
    };
    let sources = match only
        .map(Ok)
        .or_else(|| flags.rules.files_from.as_deref().map(read))
        .transpose()?
    {
        None => Operands::One(source),
        Some(paths) => {
            let _ = Selection::new(&paths).map_err(|error| describe(&error))?;
            let trees = vec![Tree { top: source, paths, implies_top: true }];
            Operands::Trees { trees, recursive: flags.rules.recursive, implied_attributes: true }
        }
    };
    Transfer::new(way, (sources, destination), &terms, protection)
}
