//! What the flags of `cp` mean together.

use offcopy_core::{CopyOptions, Follow, Keep, Method, Preserve, Reflink, Sparse};

use super::flags::Flags;
use crate::gnu::overwrite::{Ask, Rules, Update};
use crate::gnu::same_file::Plan;
use crate::gnu::targets::Pair;
use crate::gnu::{Exit, is_posixly_correct, selinux};

pub struct Settings {
    pub options: CopyOptions,
    pub preserve: Preserve,
    pub follow: Follow,
    pub rules: Rules,
}

impl Settings {
    pub fn resolve(flags: &Flags) -> Result<Self, Exit> {
        let misuse = |message: &str| Err(Exit::Misuse(message.into()));
        let update = if flags.no_clobber { Update::None } else { flags.update };
        if flags.link && flags.symbolic_link {
            return misuse("cannot make both hard and symbolic links");
        }
        if flags.backup.wanted && update.replaces_nothing() {
            return misuse("--backup is mutually exclusive with -n or --update=none-fail");
        }
        if flags.reflink == Reflink::Always && flags.sparse != Sparse::Auto {
            return misuse("--reflink can be used only with --sparse=auto");
        }
        let backup = flags.backup.resolve()?;
        let attributes = &flags.attributes;
        let context = context_to_keep(flags)?;

        let unless_told =
            if flags.recursive && !flags.link { Follow::Never } else { Follow::Always };
        let follow = flags.follow.unwrap_or(unless_told);
        let keep = |wanted| if wanted { Keep::Required } else { Keep::No };
        let xattrs = match attributes.xattr && !attributes.xattr_required {
            true => Keep::IfPossible,
            false => keep(attributes.xattr),
        };
        let preserve = Preserve::nothing()
            .mode(keep(attributes.mode))
            .owner(keep(attributes.ownership))
            .times(keep(attributes.timestamps))
            .links(attributes.links)
            .xattrs(xattrs);
        let preserve = context.map_or(preserve, |keep| preserve.context(keep));
        let method = match flags {
            Flags { link: true, .. } => Method::HardLink,
            Flags { symbolic_link: true, .. } => Method::Symlink,
            Flags { attributes_only: true, .. } => Method::AttributesOnly,
            _ => Method::Copy,
        };
        let reads_special_files = !flags.recursive || flags.copy_contents;
        let follows_directory_links = flags.keep_directory_symlink;
        let options = CopyOptions::new()
            .recursive(flags.recursive)
            .follow(follow)
            .method(method)
            .preserve(preserve)
            .reflink(flags.reflink)
            .sparse(flags.sparse)
            .force(flags.force)
            .durable(flags.fsync)
            .verify(flags.verify)
            .one_file_system(flags.one_file_system)
            .read_special_files(reads_special_files)
            .default_modes(attributes.mode_refused)
            .follow_directory_links(follows_directory_links)
            .create_through_links(is_posixly_correct());
        let plan = Plan {
            moves: false,
            hard_links: flags.link,
            symlinks: flags.symbolic_link,
            backs_up: backup.is_some(),
            unlinks_first: flags.remove_destination,
            follows: follow != Follow::Never,
        };
        let rules = Rules {
            plan,
            update,
            ask: if flags.interactive { Ask::Always } else { Ask::Never },
            backup,
            force: flags.force,
            exchange: false,
            debug: flags.debug,
            keeps_times: attributes.timestamps,
            reads_special_files,
            follows_directory_links,
        };
        Ok(Self { options, preserve, follow, rules })
    }
}

/// How much the source's SELinux context matters; `None` if it is one more extended attribute.
fn context_to_keep(flags: &Flags) -> Result<Option<Keep>, Exit> {
    let attributes = &flags.attributes;
    let fatal = |message: &str| Err(Exit::Fatal(message.into()));
    let sets_another = flags.default_context || flags.context.is_some();
    match attributes.context_required {
        true if !selinux::is_enabled() => {
            fatal("cannot preserve security context without an SELinux-enabled kernel")
        }
        true if sets_another => fatal("cannot set target context and preserve it"),
        true => Ok(Some(Keep::Required)),
        false if sets_another || attributes.context_refused => {
            Ok(attributes.xattr.then_some(Keep::No))
        }
        false if attributes.context && !attributes.xattr_required && selinux::is_enabled() => {
            Ok(Some(Keep::IfPossible))
        }
        false => Ok(None),
    }
}

/// `cp --force --backup F F` copies a regular file to the name of its backup.
pub fn turn_self_copy_into_backup((source, destination): &mut Pair, rules: &mut Rules) {
    let (Some(backup), Some(name)) = (&rules.backup, source.file_name()) else { return };
    if source.as_os_str() != destination.as_os_str() || !source.is_file() {
        return;
    }
    let siblings = || {
        let entries = std::fs::read_dir(source.with_file_name("."))?;
        entries.map(|entry| Ok(entry?.file_name())).collect()
    };
    if let Ok(name) = backup.name_for(name, siblings) {
        destination.set_file_name(name);
        (rules.backup, rules.plan.backs_up) = (None, false);
    }
}
