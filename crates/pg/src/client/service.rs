//! The service file, `pg_service.conf`.

use super::conninfo::Pairs;
use super::parameters::Connection;
use crate::error::{Result, bail};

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
