//! The file of access keys. No message about it ever holds a secret.

use std::collections::{BTreeMap, HashSet};
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::keys::{AccessKey, check_pair};
use super::rights::{Right, Rights};
use crate::error::{Error, ErrorKind};
use crate::store::User;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeysFile {
    #[serde(default)]
    key: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    access: Spanned<String>,
    /// Of any type, since serde's complaint about a wrong one would show the value.
    secret: Spanned<Value>,
    allow: BTreeMap<Spanned<String>, Right>,
    user: Option<Spanned<String>>,
}

/// What is wrong, and the offset in the text where it is.
type Fault = (String, usize);

fn fault<T>(at: &Spanned<T>, message: impl Into<String>) -> Fault {
    (message.into(), at.span().start)
}

impl Entry {
    fn into_key(self) -> Result<AccessKey, Fault> {
        let Self { access, secret, allow, user } = self;
        let text = secret.get_ref().as_str();
        let text = text.ok_or_else(|| fault(&secret, "the secret key must be in quotes"))?;
        check_pair(access.get_ref(), "any").map_err(|rule| fault(&access, rule))?;
        check_pair(access.get_ref(), text).map_err(|rule| fault(&secret, rule))?;
        let mut rights = Rights::default();
        for (place, right) in allow {
            rights.allow(place.get_ref(), right).map_err(|rule| fault(&place, rule))?;
        }
        let user = user.map(|name| User::find(name.get_ref()).map_err(|why| fault(&name, why)));
        let user = user.transpose()?.flatten();
        Ok(AccessKey { access: access.into_inner(), secret: text.into(), rights, user })
    }
}

fn parse(text: &str, root_access_key: Option<&str>) -> Result<Vec<AccessKey>, Fault> {
    let file: KeysFile = toml::from_str(text)
        .map_err(|error| (error.message().into(), error.span().map_or(0, |span| span.start)))?;
    let mut seen = HashSet::new();
    for Entry { access, .. } in &file.key {
        if Some(access.get_ref().as_str()) == root_access_key {
            return Err(fault(access, "this is the root pair's access key"));
        }
        if !seen.insert(access.get_ref()) {
            return Err(fault(access, "an earlier entry has the same access key"));
        }
    }
    file.key.into_iter().map(Entry::into_key).collect()
}

/// A file that root owns may be read by its group: that is how root hands it to a service's user.
fn is_open_to_others(file: &Metadata) -> bool {
    let is_handed_over = file.uid() == 0 && !rustix::process::geteuid().is_root();
    file.mode() & if is_handed_over { 0o026 } else { 0o066 } != 0
}

pub fn read_keys(path: &Path, root_access_key: Option<&str>) -> Result<Vec<AccessKey>, Error> {
    let unreadable = |error| Error::unreadable(ErrorKind::Keys, path, &error);
    let refused = |message| Error::in_file(ErrorKind::Keys, path, message);
    let (mut file, mut text) = (File::open(path).map_err(unreadable)?, String::new());
    let metadata = file.metadata().map_err(unreadable)?;
    if !metadata.is_dir() && is_open_to_others(&metadata) {
        let mode = metadata.mode() & 0o777;
        return Err(refused(format!(
            "other users can read or change {path:?} (its mode is {mode:03o}); run chmod 600 on it"
        )));
    }
    file.read_to_string(&mut text).map_err(unreadable)?;
    parse(&text, root_access_key).map_err(|(message, offset)| {
        let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        refused(format!("{path:?}, line {line}: {message}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str =
        "[[key]]\naccess = 'app'\nsecret = '12345'\nallow = { 'logs/a/' = 'append' }\n";

    fn read(text: &str) -> Result<Vec<AccessKey>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read_keys(file.path(), Some("root")).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let keys = read(&format!("\u{feff}\n{GOOD}\n").replace('\n', "\r\n")).unwrap();
        assert_eq!((&*keys[0].access, &*keys[0].secret), ("app", "12345"));
        assert_eq!(keys[0].rights.on("logs", "a/1"), Some(Right::Append));
    }

    #[test]
    fn each_mistake_names_its_line_and_never_the_secret() {
        for (right, wrong, line, words) in [
            ("'app'", "'a b'", 2, "without spaces"),
            ("'app'", "'root'", 2, "root pair"),
            ("'12345'", "12345", 3, "in quotes"),
            ("'12345'", "x12345", 3, "quoted"),
            ("'12345'", "'12345", 3, "string"),
            ("'12345'", "''", 3, "empty"),
            ("secret", "sekret", 3, "unknown field"),
            ("'append'", "'write'", 4, "read-write"),
            ("logs/a/", "Logs/a/", 4, "bucket name"),
            ("logs/a/", "logs/*", 4, "wildcard"),
            ("logs/a/", "logs//a", 4, "no key can"),
            ("}\n", "}\nuser = 'no such user'", 5, "no user"),
            ("}\n", &format!("}}\n{GOOD}"), 6, "same access key"),
        ] {
            let message = read(&GOOD.replace(right, wrong)).err().unwrap();
            let (_, said) = message.split_once(&format!(", line {line}: ")).expect(&message);
            assert!(said.contains(words) && !said.contains("12345"), "{message}");
        }
    }
}
