//! A prefix of a bucket as a tree, and so as an end of a sync.
//!
//! A key's slashes make the directories. The empty object `DIR/` holds a directory's attributes, and
//! `NAME.rclonelink` is the symbolic link `NAME`.

mod destination;
mod directory;
mod end;
mod known;
mod scan;
mod source;
mod table;

pub(crate) use end::{End, Role};
