//! The options of a job as the other host gets them: JSON with the flags' names, in which only what
//! differs from the default appears. So a release that lacks an option refuses it by name, and only
//! if it is used. These names are part of the protocol, and never change.

use std::num::NonZeroUsize;
use std::path::Path;

use offcopy_core::unstable::sys;
use offcopy_core::{Filter, Job, SyncOptions};
use offcopy_remote::{Names, Order, Task};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::owners::Origin;
use crate::shared::{parse_jobs, parse_mounts, parse_window};
use crate::sync::flags::Flags;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terms {
    pub flags: Flags,
    /// These three are written as on the command line.
    jobs: Option<String>,
    window: Option<String>,
    mounts: Option<String>,
    /// Tell of every entry, and with `sha256` of every file's hash.
    pub itemize: bool,
    pub sha256: bool,
    /// Leave out the directories among the sources.
    pub no_dirs: bool,
    pub ignore_missing_args: bool,
    /// Leave out owners and devices, unless the destination's host runs the sync as root.
    pub owners_if_root: bool,
    /// What the files that the rules name hold, in their order.
    #[serde(skip)]
    pub lists: Vec<Vec<u8>>,
}

fn prune(value: &mut Value, default: &Value) {
    if let Value::Object(fields) = value {
        fields.retain(|name, field| *field != default[name]);
        fields.iter_mut().for_each(|(name, field)| prune(field, &default[name]));
    }
}

impl Terms {
    pub fn new(flags: &Flags, lists: Vec<Vec<u8>>) -> Self {
        let window = |it: NonZeroUsize| if it == NonZeroUsize::MAX { 0 } else { it.get() };
        let has_manifest = flags.records.manifest.is_some();
        Self {
            flags: flags.clone(),
            jobs: flags.shared.jobs.map(|it| it.to_string()),
            window: flags.shared.window.map(|it| window(it).to_string()),
            mounts: match flags.mounts {
                offcopy_core::ExtraMounts::Never => Some("never".into()),
                offcopy_core::ExtraMounts::UpTo(most) => Some(most.to_string()),
                _ => None,
            },
            itemize: has_manifest,
            sha256: has_manifest,
            lists,
            ..Self::default()
        }
    }

    pub fn order(&self, task: Task) -> Order {
        let to_json = |terms| serde_json::to_value(terms).expect("terms are plain data");
        let mut options = to_json(self);
        prune(&mut options, &to_json(&Self::default()));
        Order {
            task,
            options: options.to_string(),
            lists: self.lists.iter().map(|it| it.clone().into()).collect(),
        }
    }

    /// The error is a message.
    pub fn of(order: &Order) -> Result<Self, String> {
        let mut terms: Self = serde_json::from_str(&order.options).map_err(|error| {
            let why = error.to_string();
            let why = why.split(", expected").next().unwrap_or_default();
            format!("its offcopy, {}, is too old for an option: {why}", env!("CARGO_PKG_VERSION"))
        })?;
        terms.flags.shared.jobs = terms.jobs.as_deref().map(parse_jobs).transpose()?;
        terms.flags.shared.window = terms.window.as_deref().map(parse_window).transpose()?;
        terms.flags.mounts = parse_mounts(terms.mounts.as_deref().unwrap_or("auto"))?;
        terms.lists = order.lists.iter().map(|it| it.to_vec()).collect();
        Ok(terms)
    }

    pub fn job<'a>(&self) -> Job<'a> {
        self.flags
            .limit(Job::new().workers(self.flags.shared.jobs).window(self.flags.shared.window))
    }

    /// Adds the rules to `filter`. The names of files in them open nothing on this host.
    pub fn filter(&self, filter: Filter) -> Result<Filter, String> {
        let mut lists = self.lists.iter();
        self.flags
            .rules
            .filter(filter, &mut |_: &Path| Ok(lists.next().cloned().unwrap_or_default()))
    }

    /// The options of the source's host, which does not know the owners that copies are to get.
    pub fn offering(&self) -> Result<SyncOptions, String> {
        let mut flags = self.flags.clone();
        let owners = &mut flags.attributes;
        (owners.chown, owners.usermap, owners.groupmap) = (None, None, None);
        Ok(flags
            .options(self.filter(Filter::new())?, Origin::Here)?
            .skips_directories(self.no_dirs))
    }

    /// The options of the destination's host. The rules go after those of `first`.
    pub fn receiving(&self, first: Filter, names: &Names) -> Result<SyncOptions, String> {
        let mut flags = self.flags.clone();
        if self.owners_if_root && !sys::is_root() {
            (flags.attributes.no_owner, flags.attributes.no_devices) = (true, true);
        }
        let options = flags.options(self.filter(first)?, Origin::FarSource(names.clone()))?;
        Ok(options.itemize(self.itemize).sha256(self.sha256).skips_directories(self.no_dirs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(terms: &Terms) -> Order {
        terms.order(Task::Probe(".".into()))
    }

    #[test]
    fn only_what_is_asked_for_travels_and_an_unknown_option_is_named() {
        let mut terms = Terms::default();
        assert_eq!(order(&terms).options, "{}");
        (terms.flags.verbose, terms.flags.deleting.delete) = (true, true);
        assert_eq!(order(&terms).options, r#"{"flags":{"deleting":{"delete":true}}}"#);
        assert!(Terms::of(&order(&terms)).unwrap().flags.deleting.delete);
        let novel =
            Order { options: r#"{"flags":{"links":{"munge":true}}}"#.into(), ..order(&terms) };
        assert!(Terms::of(&novel).err().unwrap().ends_with("unknown field `munge`"));
    }

    #[test]
    fn the_names_of_version_1_are_still_understood() {
        let options = include_str!("../../../../tests/snapshots/terms-1.json").into();
        let terms = Terms::of(&Order { options, ..order(&Terms::default()) }).unwrap();
        assert!(
            terms.flags.checksum
                && terms.filter(Filter::new()).is_ok_and(|it| !it.includes("a", false))
        );
    }
}
