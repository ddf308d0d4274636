//! libpq's two kinds of connection string: URIs and `key=value` lists.
//!
//! No error quotes its input, any part of which may be a misplaced password.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::error::{Result, bail};

/// What is escaped in a URI: all but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A query may also hold slashes, which keeps a socket's path readable.
const ESCAPED_IN_QUERY: &AsciiSet = &ESCAPED.remove(b'/');

pub(super) type Pairs = Vec<(String, String)>;

/// Reads what psql takes after `-d`: a URI, a `key=value` list or a database's name.
pub(super) fn parse(text: &str) -> Result<Pairs> {
    match ["postgresql://", "postgres://"].iter().find_map(|scheme| text.strip_prefix(scheme)) {
        Some(rest) => parse_uri(rest),
        None if text.contains("://") && !text.contains(' ') => {
            bail!(Invalid, "a connection URI must begin with postgresql:// or postgres://")
        }
        None if text.contains('=') => parse_list(text),
        None => Ok(vec![("dbname".into(), text.into())]),
    }
}

fn parse_uri(mut rest: &str) -> Result<Pairs> {
    let mut pairs = Pairs::new();
    let mut put =
        |key: &str, value: &str| percent_decode(value).map(|value| pairs.push((key.into(), value)));
    if let Some(at) = rest[..rest.find('/').unwrap_or(rest.len())].rfind('@') {
        let (user, password) = rest[..at].split_once(':').unwrap_or((&rest[..at], ""));
        put("user", user)?;
        put("password", password)?;
        rest = &rest[at + 1..];
    }
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for address in authority.split(',') {
        let (host, port) = match address.strip_prefix('[').map(|rest| rest.split_once(']')) {
            Some(Some((host, port))) => (host, port.strip_prefix(':').unwrap_or(port)),
            Some(None) => bail!(Invalid, "an IPv6 address in the connection URI lacks its ']'"),
            None => address.split_once(':').unwrap_or((address, "")),
        };
        hosts.push(host);
        ports.push(port);
    }
    put("host", &hosts.join(","))?;
    put("port", &ports.join(","))?;
    put("dbname", database)?;
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        match parameter.split_once('=') {
            Some(("ssl", "true")) => put("sslmode", "require")?,
            Some((key, value)) => put(&percent_decode(key)?, value)?,
            None => bail!(Invalid, "a parameter in the connection URI lacks its '='"),
        }
    }
    Ok(pairs)
}

fn parse_list(text: &str) -> Result<Pairs> {
    let mut pairs = Pairs::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let Some((key, after)) = rest.split_once('=') else {
            bail!(Invalid, "a word in the connection string lacks its '='");
        };
        let after = after.trim_start();
        let quoted = after.starts_with('\'');
        let mut characters = after[usize::from(quoted)..].chars();
        let mut value = String::new();
        loop {
            match characters.next() {
                None if quoted => bail!(Invalid, "a quote in the connection string is not closed"),
                None => break,
                Some('\'') if quoted => break,
                Some(space) if !quoted && space.is_ascii_whitespace() => break,
                Some('\\') => value.extend(characters.next()),
                Some(other) => value.push(other),
            }
        }
        pairs.push((key.trim_end().into(), value));
        rest = characters.as_str().trim_start();
    }
    Ok(pairs)
}

fn percent_decode(text: &str) -> Result<String> {
    // libpq refuses a stray '%' and %00. The decoder would let both through.
    let is_byte = |digits: &str| hex::decode(digits).is_ok_and(|byte| byte != [0]);
    if !text.split('%').skip(1).all(|rest| rest.get(..2).is_some_and(is_byte)) {
        bail!(Invalid, "the connection URI has a bad escape; write a '%' as %25");
    }
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => Ok(decoded.into()),
        Err(_) => bail!(Invalid, "the connection URI is not UTF-8"),
    }
}

/// A role's or a database's name as it stands in a URI before the query.
pub(crate) fn encode_name(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// A value as it stands in the query of a URI.
pub(crate) fn encode_query_value(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED_IN_QUERY).to_string()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn shown(text: &str) -> String {
        let pairs = parse(text).unwrap().into_iter().filter(|(_, value)| !value.is_empty());
        pairs.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn reads_each_form() {
        assert_eq!(shown("shop"), "dbname=shop");
        assert_eq!(shown("postgres://"), "");
        assert_eq!(
            shown("postgresql://ann:p%40ss@[::1]:5,db/a%20b?ssl=true"),
            "user=ann|password=p@ss|host=::1,db|port=5,|dbname=a b|sslmode=require"
        );
        assert_eq!(shown("postgresql://%2Frun/x?user=a@b"), "host=/run|dbname=x|user=a@b");
        assert_eq!(
            shown(r" host = h  password='a \' b' user=x\ y"),
            "host=h|password=a ' b|user=x y"
        );
    }

    #[test]
    fn errors_do_not_quote_the_input() {
        for text in [
            "postgres://u:secret%zz@h",
            "postgres://h?secret",
            "postgres://[secret",
            "mysql://u:secret@h",
            "password='secret",
            "password=a secret",
        ] {
            assert!(!parse(text).unwrap_err().to_string().contains("secret"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn any_value_survives_both_forms(value in "[^\0]*") {
            let uri = format!("postgresql:///?user={}", encode_query_value(&value));
            let list = format!("user='{}'", value.replace('\\', r"\\").replace('\'', r"\'"));
            for text in [uri, list] {
                prop_assert_eq!(&parse(&text).unwrap().pop().unwrap().1, &value);
            }
        }

        #[test]
        fn no_text_panics(text in "(postgres://)?[a-cé@:/?=&%\\[\\],' \\\\0-9]{0,24}") {
            let _ = parse(&text);
        }
    }
}
