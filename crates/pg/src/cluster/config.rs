//! A cluster's settings as its files and its last command line give them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::postmaster::last_command;
use crate::error::{Result, bail};
use crate::{files, identity};

/// As deep as PostgreSQL lets files include each other.
const DEEPEST: u32 = 10;

/// Values by their names in lower case.
pub(crate) type Settings = BTreeMap<String, String>;

/// The settings that the server would start with, or nothing if its main file cannot be found.
pub(crate) fn read(data: &Path) -> Result<Option<Settings>> {
    let arguments = last_command(data).map(|(_, arguments)| arguments).unwrap_or_default();
    let overrides = from_arguments(&arguments);
    let Some(main) = main_file(data, &overrides) else { return Ok(None) };
    let mut settings = Settings::new();
    include(&main, &mut settings, 0)?;
    include(&data.join("postgresql.auto.conf"), &mut settings, 0)?;
    settings.extend(overrides);
    Ok(Some(settings))
}

/// The data directory that a configuration file names.
pub(crate) fn data_directory(file: &Path) -> Option<PathBuf> {
    value_in(file, "data_directory").map(PathBuf::from)
}

/// The value that a configuration file gives a setting.
pub(crate) fn value_in(file: &Path, name: &str) -> Option<String> {
    let mut settings = Settings::new();
    include(file, &mut settings, 0).ok()?;
    settings.remove(name)
}

fn main_file(data: &Path, overrides: &Settings) -> Option<PathBuf> {
    let serves =
        |file: &PathBuf| data_directory(file).is_some_and(|it| identity::is_same(&it, data));
    let list = |directory: &Path| files::list(directory).unwrap_or_default();
    let in_directory = |directory: &Path| directory.join("postgresql.conf");
    let debian = || {
        let clusters = list(Path::new("/etc/postgresql")).into_iter().flat_map(|v| list(&v));
        clusters.map(|directory| in_directory(&directory)).find(serves)
    };
    let named = overrides.get("config_file").map(PathBuf::from).filter(|file| file.exists());
    named
        .or_else(|| {
            overrides.get("-D").map(|directory| in_directory(Path::new(directory))).filter(serves)
        })
        .or_else(|| Some(in_directory(data)).filter(|file| file.exists()))
        .or_else(debian)
}

fn from_arguments(arguments: &[String]) -> Settings {
    let mut settings = Settings::new();
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let Some((flag, attached)) = argument.split_at_checked(2) else { continue };
        let mut value = || match attached {
            "" => arguments.next().cloned().unwrap_or_default(),
            attached => attached.into(),
        };
        settings.extend(match flag {
            "-c" | "--" => value()
                .split_once('=')
                .map(|(name, value)| (name.to_lowercase().replace('-', "_"), value.into())),
            "-D" => Some(("-D".into(), value())),
            "-N" => Some(("max_connections".into(), value())),
            "-F" => Some(("fsync".into(), "off".into())),
            _ => None,
        });
    }
    settings
}

fn include(file: &Path, settings: &mut Settings, depth: u32) -> Result<()> {
    if depth > DEEPEST {
        bail!(Invalid, "{file:?} is included more than {DEEPEST} levels deep");
    }
    let directory = file.parent().unwrap_or(file);
    for (name, value) in files::read_text(file)?.unwrap_or_default().lines().filter_map(parse_line)
    {
        match &*name {
            "include" | "include_if_exists" => {
                include(&directory.join(value), settings, depth + 1)?
            }
            "include_dir" => {
                for file in files::list(&directory.join(value))? {
                    let name = files::name(&file);
                    if name.ends_with(".conf") && !name.starts_with('.') && !file.is_dir() {
                        include(&file, settings, depth + 1)?;
                    }
                }
            }
            _ => drop(settings.insert(name, value)),
        }
    }
    Ok(())
}

pub(crate) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_.".contains(character) || !character.is_ascii()
}

fn parse_line(line: &str) -> Option<(String, String)> {
    let line = line.trim_start();
    let (name, rest) = line.split_at(line.find(|c| !is_name_character(c)).filter(|&at| at > 0)?);
    let rest = rest.trim_start();
    let rest = rest.strip_prefix('=').unwrap_or(rest).trim_start();
    let value = match rest.strip_prefix('\'') {
        Some(quoted) => unquote(quoted)?,
        None => rest.split(['#', ' ', '\t']).next().filter(|word| !word.is_empty())?.into(),
    };
    Some((name.to_ascii_lowercase(), value))
}

fn unquote(text: &str) -> Option<String> {
    let mut value = Vec::new();
    let mut bytes = text.bytes().peekable();
    loop {
        value.push(match bytes.next()? {
            b'\'' if bytes.next_if_eq(&b'\'').is_some() => b'\'',
            b'\'' => return Some(String::from_utf8_lossy(&value).into()),
            b'\\' => match bytes.next()? {
                b'b' => 8,
                b'f' => 12,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                first @ b'0'..=b'7' => {
                    let more = std::iter::from_fn(|| bytes.next_if(|b| matches!(b, b'0'..=b'7')));
                    more.take(2).fold(first - b'0', |code, digit| code << 3 | (digit - b'0'))
                }
                other => other,
            },
            other => other,
        });
    }
}

/// A line of a configuration file.
pub(crate) fn line(name: &str, value: &str) -> String {
    let value = value.replace('\\', r"\\").replace('\'', "''");
    format!("{name} = '{}'\n", value.replace('\n', r"\n").replace('\r', r"\r"))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn later_sources_win_through_includes_and_the_command_line() {
        let data = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(data.path().join(name), text).unwrap();
        fs::create_dir(data.path().join("conf.d")).unwrap();
        write("postgresql.conf", "\u{feff}A=1\r\n\r\n#a=2\r\nb 1 # c\r\ninclude_dir 'conf.d'\r\n");
        write("conf.d/1.conf", "c = 'x''\\101#'\nd = 1\ninclude_if_exists = 'none'");
        write("conf.d/2.conf", "d = 2\ne = 2\nf_f = 2");
        write("conf.d/3.txt", "d = 3");
        write("postgresql.auto.conf", "e = '3'\n");
        write("postmaster.opts", "/a b/postgres \"--f-f=4\" \"-c\" \"g=a b\" \"-N9\"\n");
        let settings = read(data.path()).unwrap().unwrap();
        let shown: Vec<_> =
            settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(
            shown,
            ["a=1", "b=1", "c=x'A#", "d=2", "e=3", "f_f=4", "g=a b", "max_connections=9"]
        );

        write("conf.d/1.conf", "include '1.conf'");
        assert!(read(data.path()).unwrap_err().to_string().contains("levels deep"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn any_value_stays_one_value(value in "[a-c0-9é'\\\\#\n\r =]*") {
            let parsed: Vec<_> = line("a.b", &value).lines().filter_map(parse_line).collect();
            prop_assert_eq!(parsed, [("a.b".to_string(), value)]);
        }
    }
}
