//! When a source and an existing destination are one file, through any kind of link.
//!
//! The question is always whether what is about to happen to the destination would destroy the
//! data that the source stands for.

use offcopy_core::{Conflict, Entry, Metadata};

/// What is about to happen to the destination.
#[derive(Clone, Copy, Default)]
pub struct Plan {
    pub moves: bool,
    pub hard_links: bool,
    pub symlinks: bool,
    pub backs_up: bool,
    pub unlinks_first: bool,
    /// Whether any source that is a link is followed.
    pub follows: bool,
}

pub enum Finding {
    Harmless,
    /// The destination already is what it was to become.
    NothingToDo,
    Same,
}

struct Sides<'a> {
    conflict: &'a Conflict<'a>,
    source: Metadata,
    destination: Metadata,
}

impl Sides<'_> {
    fn are_one_inode(&self) -> bool {
        self.source.is_same_file(&self.destination)
    }

    fn are_one_name(&self) -> bool {
        self.are_one_inode() && self.conflict.source.is_same_name(&self.conflict.destination)
    }

    fn lead_to_one_file(&self) -> bool {
        let target = |entry: &Entry<'_>, own: &Metadata| -> Option<Metadata> {
            if own.is_symlink() { entry.metadata(true).ok() } else { Some(*own) }
        };
        let source = target(&self.conflict.source, &self.source);
        source
            .zip(target(&self.conflict.destination, &self.destination))
            .is_some_and(|(a, b)| a.is_same_file(&b))
    }

    /// Whether the source is a symbolic link that points at the destination's own name.
    fn source_points_at_destination(&self) -> bool {
        let resolved = |entry: &Entry<'_>| std::fs::canonicalize(entry.path()).ok();
        resolved(&self.conflict.source) == resolved(&self.conflict.destination)
    }
}

/// `seen` is the destination as the command regards it: its target, if it would write through it.
pub fn examine(conflict: &Conflict<'_>, seen: &Metadata, plan: Plan) -> Finding {
    let taken_is_seen = conflict.source_metadata.is_same_file(seen);
    if taken_is_seen && plan.hard_links {
        return Finding::NothingToDo;
    }
    if plan.follows && !taken_is_seen {
        return Finding::Harmless;
    }
    let sides = match plan.follows {
        true => {
            let source = conflict.source.metadata(false).unwrap_or(conflict.source_metadata);
            Sides { conflict, source, destination: conflict.destination_metadata }
        }
        false => Sides { conflict, source: conflict.source_metadata, destination: *seen },
    };
    let same_if = |same| if same { Finding::Same } else { Finding::Harmless };
    let replaces = plan.moves || plan.unlinks_first;
    match (sides.source.is_symlink(), sides.destination.is_symlink()) {
        (true, true) if !plan.follows => match sides.are_one_inode() && !plan.backs_up {
            true if !plan.moves && !sides.are_one_name() => Finding::NothingToDo,
            one_inode => same_if(one_inode || sides.are_one_name()),
        },
        (true, true) if plan.unlinks_first => Finding::Harmless,
        // The backup would rename the file that the source link points at.
        (true, false) if plan.backs_up => same_if(plan.follows),
        _ if plan.backs_up => same_if(sides.are_one_name()),
        (_, true) if replaces || plan.symlinks => Finding::Harmless,
        (false, false) if plan.unlinks_first => same_if(sides.are_one_name()),
        (false, false) => same_if(sides.are_one_inode()),
        _ if !sides.lead_to_one_file() => Finding::Harmless,
        (true, false) if plan.moves => same_if(sides.source_points_at_destination()),
        (true, false) if plan.hard_links => Finding::NothingToDo,
        _ => same_if(!plan.hard_links),
    }
}
