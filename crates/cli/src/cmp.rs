//! `offcopy cmp`.

use std::num::NonZeroU64;
use std::path::PathBuf;

use clap::{CommandFactory, Parser};
use offcopy_core::{
    Aspect, CompareOptions, CompareReport, Difference, Event, Filter, Kind, Metadata,
};
use offcopy_remote::{Connect, Names, Operands, Task};
use serde_json::{Map, Value};

use crate::choices::{AttributeFlags, LinkFlags, TransferFlags};
use crate::console::units::{count, parse_rate};
use crate::console::{Console, Extra, kind_name, put_path};
use crate::far::Ends;
use crate::lists::{self, Rules};
use crate::owners::Origin;
use crate::remote::reach::Reach;
use crate::remote::terms::Terms;
use crate::shared::Shared;
use crate::sync::flags::Flags;
use crate::sync::shown;
use crate::{Invocation, bucket};

/// The exit statuses of cmp(1).
const DIFFERENT: u8 = 1;
const TROUBLE: u8 = 2;

/// Compare two files or trees, and list each difference
///
/// Every byte is read, holes included. With the options of a sync, it expects what that sync makes.
/// The exit status is 0 if they are the same, 1 if they
/// differ, and 2 if something could not be compared.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Arguments {
    /// Also compare modes, owners, times, extended attributes, ACLs and hard links
    #[arg(short, long)]
    metadata: bool,
    /// Print no differences, and stop at the first
    #[arg(short = 's', long, visible_alias = "silent")]
    quiet: bool,
    /// Do not read the holes that both filesystems report
    #[arg(long)]
    trust_holes: bool,
    /// Do not enter other filesystems
    #[arg(short = 'x', long)]
    one_file_system: bool,
    /// Compare at most RATE a second, such as 50M; a bare number is KiB
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    bwlimit: Option<u64>,
    #[command(flatten)]
    shared: Shared,
    /// The original: what only it has is "missing"
    a: PathBuf,
    /// The copy: what only it has is "extra"
    b: PathBuf,
    #[command(flatten)]
    rules: Rules,
    #[command(flatten)]
    transfer: TransferFlags,
    #[command(flatten)]
    attributes: AttributeFlags,
    #[command(flatten)]
    links: LinkFlags,
    #[command(flatten)]
    reach: Reach,
    #[command(flatten)]
    bucket: bucket::BucketFlags,
}

impl Arguments {
    /// The error is a message.
    fn options(&self, filter: Filter, origin: Origin) -> Result<CompareOptions, String> {
        Ok(CompareOptions::new()
            .metadata(self.metadata)
            .first_only(self.quiet)
            .trust_holes(self.trust_holes)
            .one_file_system(self.one_file_system)
            .filter(filter)
            .only(self.rules.selection(&mut lists::read)?)
            .transfer(self.transfer.rules())
            .attributes(self.attributes.options(origin)?)
            .links(self.links.options()))
    }

    /// What the host of the operand at `index` needs to know. It leaves out what the rules do.
    fn terms(&self, index: usize) -> Result<Terms, String> {
        if self.links.keep_dirlinks && index == 1 {
            return Err("--keep-dirlinks cannot be used where the copy is on another host".into());
        }
        let mut flags = Flags {
            rules: self.rules.clone(),
            attributes: self.attributes.clone(),
            ..Flags::default()
        };
        flags.one_file_system = self.one_file_system;
        flags.links = if index == 0 { self.links.clone() } else { LinkFlags::default() };
        flags.attributes.no_xattrs |= !self.metadata;
        Ok(Terms::new(&flags, self.rules.gather(&mut lists::read)?))
    }
}

pub fn define() -> clap::Command {
    Arguments::command()
}

pub fn run(invocation: Invocation) -> u8 {
    let arguments: Arguments = match invocation.parse(define()) {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    let Ok(ends) = invocation.ends([&arguments.a, &arguments.b]) else { return TROUBLE };
    let names = Names::default();
    let prepare = || {
        let (index, origin) = match &ends {
            Ends::Local => (0, Origin::Here),
            Ends::Host(index, _) => {
                (*index, [Origin::FarSource, Origin::FarCopy][*index](names.clone()))
            }
            #[cfg(feature = "bucket")]
            Ends::Bucket(operands) => {
                bucket::check_links(operands, &arguments.links).map(|()| (0, Origin::Here))?
            }
        };
        let terms = arguments.terms(index)?;
        Ok::<_, String>((arguments.options(terms.filter(Filter::new())?, origin)?, terms))
    };
    let prepared = prepare();
    let console = Console::new(&invocation, &arguments.shared);
    let Ok((options, terms)) = prepared.map_err(|message| console.complain(&message)) else {
        return TROUBLE;
    };
    let listener = |event: &Event<'_>| match event {
        Event::Differs(_) if arguments.quiet || arguments.shared.json => {}
        Event::Differs(difference) => console.print(&line(difference)),
        _ => console.show(event),
    };
    let job = console.job().bandwidth(arguments.bwlimit.and_then(NonZeroU64::new));
    let job = job.on_event(&listener);
    let compared = match ends {
        #[cfg(feature = "bucket")]
        Ends::Bucket(operands) => {
            let settings =
                arguments.bucket.settings(&Default::default(), arguments.reach.timeout());
            offcopy_bucket::compare(&job, &operands, &settings, &options)
        }
        Ends::Local => job.compare(&arguments.a, &arguments.b, &options),
        Ends::Host(index, far) => {
            let ssh = arguments.reach.ssh(&far.host, |notice| console.complain(notice));
            let Ok(ssh) = ssh.map_err(|message| console.complain(&message)) else { return TROUBLE };
            let (operands, local) = (Operands::One(far.path), [&arguments.b, &arguments.a][index]);
            let order = terms.order(Task::Offer(operands.clone()));
            ssh.compare(&job, (&order, &operands, &names), (local, index == 0), &options)
        }
    };
    match console.finish(&compared.report, summary(&compared)) {
        0 if compared.difference_count == 0 => 0,
        0 => DIFFERENT,
        _ => TROUBLE,
    }
}

/// The word for a difference, and what the two sides have.
fn describe(difference: &Difference) -> (&'static str, Option<String>) {
    let both = |value: fn(Metadata) -> String| {
        let (first, second) = difference.first.zip(difference.second)?;
        Some(format!("{} and {}", value(first), value(second)))
    };
    let detail = match difference.aspect {
        Aspect::Kind => both(|own| kind_name(own.kind).into()),
        Aspect::Size => both(|own| own.size.to_string()),
        Aspect::Content { offset, .. } => Some(format!("at offset {offset}")),
        Aspect::Mode => both(|own| format!("{:04o}", own.mode)),
        Aspect::Owner => both(|own| format!("{}:{}", own.uid, own.gid)),
        Aspect::Time => both(|own| format!("{}.{:09}", own.modified.seconds, own.modified.nanos)),
        _ => None,
    };
    (difference.aspect.name(), detail)
}

fn line(difference: &Difference) -> String {
    let (word, detail) = describe(difference);
    let kind = difference.first.or(difference.second).map_or(Kind::File, |own| own.kind);
    let detail = detail.map(|text| format!(" ({text})")).unwrap_or_default();
    format!("{word:8}{}{detail}", shown(&difference.path, kind))
}

fn summary(compared: &CompareReport) -> Extra {
    let to_json = |difference: &Difference| {
        let (word, detail) = describe(difference);
        let mut object = Map::new();
        put_path(&mut object, "path", &difference.path);
        object.insert("difference".into(), word.into());
        object.extend(detail.map(|detail| ("detail".into(), detail.into())));
        Value::Object(object)
    };
    let mut extra = Extra::default();
    extra.lines.push(count(compared.difference_count, "difference", "differences"));
    extra.fields.insert("differences".into(), compared.differences.iter().map(to_json).collect());
    extra.fields.insert("difference_count".into(), compared.difference_count.into());
    extra
}
