//! `offcopy image`: copies a disk image between files, block devices, NBD exports and pipes.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use offcopy_core::{Cause, Event, Operation};
use offcopy_nbd::{Format, ImageCopy, Location, Outcome, Plan, Zeroing};
use serde_json::json;

use crate::console::units::{parse_rate, size};
use crate::console::{Console, Extra, describe};
use crate::shared::Shared;
use crate::{Invocation, MISUSE, signals};

const MORE: &str = "\
SRC and DST are each a file, a block device, - for a pipe, or an NBD URI:
  nbd://HOST[:PORT][/EXPORT]        nbd+unix:///[EXPORT]?socket=PATH
With nbds or nbds+unix, TLS is required.

A raw file takes the source's size. Any other destination keeps its size, and its bytes past the
source's end. One that exists is overwritten in place, unless --replace is given.

Examples:
  offcopy image guest.raw nbd://storage/volume7
  offcopy image --from-format qcow2 guest.qcow2 /dev/vg0/guest
  offcopy image --replace --compress --to-format qcow2 guest.raw backup.qcow2
  zstdcat guest.raw.zst | offcopy image - guest.raw";

#[derive(Clone, Copy, ValueEnum)]
enum Zero {
    /// Choose the cheapest way that the destination offers
    Auto,
    /// Zero each hole, whatever the destination says that it holds
    Holes,
    /// Zero everything first, even if that is slow
    Prezero,
    /// Write zeros like data
    Write,
}

#[derive(Args)]
struct Arguments {
    /// The image to read
    #[arg(value_name = "SRC", value_parser = location())]
    source: Location,
    /// Where to write it
    #[arg(value_name = "DST", value_parser = location())]
    destination: Location,
    /// The source's format, which is never guessed; all but raw need qemu-nbd
    #[arg(long, value_name = "FORMAT", value_parser = format())]
    from_format: Option<Format>,
    /// The destination's format; one that does not exist is created in it
    #[arg(long, value_name = "FORMAT", value_parser = format())]
    to_format: Option<Format>,
    /// Build a new image beside DST and rename it, so that a failure leaves the old one whole
    #[arg(long)]
    replace: bool,
    /// Read DST too and write only the blocks that differ, as to finish an interrupted copy
    #[arg(long)]
    update: bool,
    /// Compress a new qcow2, qcow or vmdk image
    #[arg(short, long)]
    compress: bool,
    /// Set an option of a new image; `qemu-img create -f FORMAT -o help` lists them
    #[arg(short = 'o', long = "format-option", value_name = "KEY=VALUE")]
    #[arg(value_delimiter = ',', value_parser = key_and_value)]
    format_options: Vec<(String, String)>,
    /// Move at most RATE a second, such as 50M; a bare number is KiB
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    bwlimit: Option<u64>,
    /// Let an image name other files, such as a backing file, and open them too
    #[arg(long)]
    allow_backing: bool,
    /// How the destination gets its zeros
    #[arg(long, value_name = "PLAN", default_value = "auto")]
    zero: Zero,
    /// Give the destination storage for its zeros too, instead of holes
    #[arg(long)]
    allocated: bool,
    /// Read all of the source instead of trusting its map of holes
    #[arg(long)]
    no_extents: bool,
    /// Read both images afterwards, holes included, and compare them
    #[arg(long)]
    verify: bool,
    /// Give up on a server that is silent for this long, such as 90s or 5m; 0s waits for ever
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = crate::time::parse)]
    timeout: Duration,
    /// For nbds: the directory with ca-cert.pem, and perhaps client-cert.pem and client-key.pem
    #[arg(long, value_name = "DIR")]
    tls_certificates: Option<PathBuf>,
    #[command(flatten)]
    shared: Shared,
}

fn location() -> impl TypedValueParser<Value = Location> {
    OsStringValueParser::new().try_map(Location::parse)
}

fn format() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::NAMES).try_map(|name| Format::named(&name).ok_or("unknown"))
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once('=')
        .ok_or("the form is KEY=VALUE; `qemu-img create -f FORMAT -o help` lists the keys")?;
    Ok((key.into(), value.into()))
}

pub fn define() -> clap::Command {
    Arguments::augment_args(clap::Command::new("image"))
        .about("Copy a disk image between files, block devices, NBD servers and pipes")
        .mut_arg("jobs", |arg| arg.help("Use up to N connections to each server, instead of 4"))
        .mut_arg("window", |arg| arg.help("Keep up to N requests in flight; 0 for the most"))
        .after_help(MORE)
}

impl Arguments {
    /// What is wrong with this combination, if anything is.
    fn conflict(&self) -> Option<&'static str> {
        let converts = |format: Option<Format>| format.is_some_and(|format| format != Format::RAW);
        let (from_pipe, to_pipe) = (self.source.is_standard(), self.destination.is_standard());
        if self.verify && (from_pipe || to_pipe) {
            Some("--verify cannot read a pipe again")
        } else if self.shared.json && to_pipe {
            Some("--json and the image cannot both go to standard output")
        } else if from_pipe && converts(self.from_format) || to_pipe && converts(self.to_format) {
            Some("only raw images go through a pipe")
        } else if self.tls_certificates.is_some()
            && !self.source.uses_tls()
            && !self.destination.uses_tls()
        {
            Some("--tls-certificates needs an nbds or nbds+unix URI")
        } else {
            self.settings().conflict()
        }
    }

    fn settings(&self) -> ImageCopy {
        let zeroing = match self.zero {
            Zero::Auto => Zeroing::Auto,
            Zero::Holes => Zeroing::Holes,
            Zero::Prezero => Zeroing::Prezero,
            Zero::Write => Zeroing::Write,
        };
        let copy = ImageCopy::new(self.source.clone(), self.destination.clone());
        self.format_options
            .iter()
            .fold(copy, |copy, (key, value)| copy.format_option(key, value))
            .replace(self.replace)
            .update(self.update)
            .compress(self.compress)
            .bandwidth(self.bwlimit.and_then(NonZeroU64::new))
            .source_format(self.from_format)
            .destination_format(self.to_format)
            .allow_backing(self.allow_backing)
            .zeroing(zeroing)
            .allocated(self.allocated)
            .ignore_extents(self.no_extents)
            .verify(self.verify)
            .workers(self.shared.jobs)
            .window(self.shared.window)
            .timeout(Some(self.timeout).filter(|timeout| !timeout.is_zero()))
            .tls_certificates(self.tls_certificates.clone())
    }
}

pub fn run(invocation: Invocation) -> u8 {
    let arguments: Arguments = match invocation.parse(define()) {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    let console = Console::new(&invocation, &arguments.shared);
    if let Some(conflict) = arguments.conflict() {
        console.complain(conflict);
        return MISUSE;
    }
    let show = |event: &Event<'_>| match event {
        Event::Warning(warning) if warning.operation() == Operation::Map => {
            console.complain(&format!("warning: {}; treating it as data", describe(warning)));
        }
        Event::Warning(warning) if matches!(warning.cause(), Cause::Refused(_)) => {
            console.complain(&format!("warning: {}", warning.cause()));
        }
        Event::Warning(warning) => console.complain(&format!("warning: {}", describe(warning))),
        event => console.show(event),
    };
    let outcome = arguments.settings().run(signals::cancel_on_signals(), &show);
    if outcome.padding > 0 {
        let (bytes, why) = (outcome.padding, "its format cannot have the source's size");
        console.complain(&format!("notice: padded the image with {bytes} bytes of zeros; {why}"));
    }
    if outcome.partly_overwritten {
        let remedy = if arguments.replace { "" } else { "; --update finishes the copy" };
        console.complain(&format!("the destination is now partly overwritten{remedy}"));
    }
    console.finish(&outcome.report, extra(&outcome))
}

fn extra(outcome: &Outcome) -> Extra {
    let (mut extra, zeros) = (Extra::default(), outcome.zeros);
    if let Some(plan) = outcome.plan {
        let meaning = match plan {
            Plan::Engine => "from file to file, sharing blocks where the storage can",
            Plan::Dense => "the source has no zeros",
            Plan::Skip => "leave what is already zero",
            Plan::Prezero => "zero ahead, then write the data",
            Plan::Holes => "zero hole by hole",
            Plan::Write => "write zeros like data",
            _ => "see the manual",
        };
        extra.lines.push(format!("plan: {} ({meaning})", plan.name()));
    }
    if zeros != Default::default() {
        extra.lines.push(format!(
            "zeros: {} already there, {} zeroed ahead, {} zeroed by holes, {} written",
            size(zeros.skipped),
            size(zeros.prezeroed),
            size(zeros.zeroed),
            size(zeros.written),
        ));
    }
    if outcome.unchanged > 0 {
        extra.lines.push(format!("unchanged: {} of data", size(outcome.unchanged)));
    }
    extra.lines.extend(outcome.verified.then(|| "verified: every byte is equal".into()));
    let by_way = json!({
        "skipped": zeros.skipped,
        "prezeroed": zeros.prezeroed,
        "zeroed": zeros.zeroed,
        "written": zeros.written,
    });
    extra.fields.extend([
        ("plan".into(), outcome.plan.map(Plan::name).into()),
        ("zeros".into(), by_way),
        ("connections".into(), outcome.report.workers.into()),
        ("verified".into(), outcome.verified.into()),
        ("unchanged".into(), outcome.unchanged.into()),
        ("padding".into(), outcome.padding.into()),
        ("partly_overwritten".into(), outcome.partly_overwritten.into()),
    ]);
    extra
}
