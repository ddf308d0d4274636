//! The password file and the service file.

use super::conninfo::Pairs;
use super::parameters::Connection;
use crate::error::{Result, bail};

/// The password on the first line that matches a host, a port, a database and a user.
pub(super) fn find_password(text: &str, wanted: [&str; 4]) -> Option<String> {
    text.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut rest = line;
        for wanted in wanted {
            rest = match rest.strip_prefix("*:") {
                Some(rest) => rest,
                None => Some(field(rest)).filter(|(value, _)| value == wanted)?.1?,
            };
        }
        Some(field(rest).0)
    })
}

/// The text up to the first colon that is not escaped, and what follows that colon.
fn field(text: &str) -> (String, Option<&str>) {
    let mut value = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (value, Some(characters.as_str())),
            '\\' => value.push(characters.next().unwrap_or('\\')),
            other => value.push(other),
        }
    }
    (value, None)
}

/// The parameters in one section of a service file.
pub(super) fn find_service(text: &str, name: &str) -> Result<Option<Pairs>> {
    let lines = text.lines().map(str::trim).zip(1..);
    let mut lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let heading = format!("[{name}]");
    if !lines.any(|(line, _)| line.starts_with(&heading)) {
        return Ok(None);
    }
    let pair = |(line, number): (&str, u32)| match line.split_once('=') {
        Some((key, value)) => match Connection::new().set(key.trim(), value.trim()) {
            Ok(_) => Ok((key.trim().into(), value.trim().into())),
            Err(error) => Err(error.during(format_args!("line {number}"))),
        },
        // Without this line the connection might go to another server.
        None => bail!(Invalid, "line {number} is not of the form key=value"),
    };
    lines.take_while(|(line, _)| !line.starts_with('[')).map(pair).collect::<Result<_>>().map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let text = "#*:*:*:*:no\r\n\r\nh:1:d\r\n\\:\\:1:*:*:ann:a\\:b\\\\\r\n*:5432:*:*:any\r\n";
        let find = |host, port, user| find_password(text, [host, port, "d", user]);
        assert_eq!(find("::1", "5432", "ann").as_deref(), Some("a:b\\"));
        assert_eq!(find("::1", "5432", "bob").as_deref(), Some("any"));
        assert_eq!(find("h", "1", "ann"), None);
    }

    #[test]
    fn a_service_ends_at_the_next_one() {
        let text = "[a]\r\nport=1\r\n\r\n[b]\n# port=2\nhost=h\n[c]\nport=3\n";
        assert_eq!(find_service(text, "b").unwrap(), Some(vec![("host".into(), "h".into())]));
        assert_eq!(find_service(text, "d").unwrap(), None);
    }

    #[test]
    fn a_wrong_line_of_a_service_is_named() {
        for line in ["host: h", "HOST=h", "port='1'"] {
            let error = find_service(&format!("[a]\n\n{line}"), "a").unwrap_err();
            assert!(error.to_string().starts_with("line 3"), "{error}");
        }
    }
}
