//! NBD URIs, as `doc/uri.md` of the protocol defines them.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::wire::LONGEST_STRING;

/// The port that IANA has assigned to NBD.
const PORT: u16 = 10809;

/// What is wrong with a URI or an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError(pub(crate) String);

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ParseError {}

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// A host's name or address, and a port.
    Tcp(String, u16),
    /// A socket's path, or a zero byte and a name in the abstract namespace.
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = ParseError;

    /// Reads `PORT`, `HOST` or `HOST:PORT`. The defaults are 127.0.0.1 and 10809.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let colon = if text.bytes().all(|byte| byte.is_ascii_digit()) { ":" } else { "" };
        Self::tcp(&format!("{colon}{text}"), "127.0.0.1").map_err(ParseError)
    }
}

impl Address {
    /// Reads `HOST`, `HOST:PORT` or `:PORT`, with an IPv6 address in brackets.
    fn tcp(text: &str, default_host: &str) -> Result<Self, String> {
        let (host, port) = match text.strip_prefix('[') {
            Some(rest) => rest.split_once(']').ok_or("an IPv6 address lacks its ']'")?,
            None if text.matches(':').count() > 1 => {
                return Err("an IPv6 address needs brackets, as in [::1]:10809".into());
            }
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        let port = match port {
            "" | ":" => Some(PORT),
            _ => port.strip_prefix(':').and_then(|digits| digits.parse().ok()),
        };
        let host = if host.is_empty() { default_host } else { host };
        Ok(Self::Tcp(host.into(), port.ok_or("the port must be a number up to 65535")?))
    }
}

/// How a client checks a server and proves itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub hostname: String,
    pub verify_peer: bool,
    pub certificates: Option<PathBuf>,
}

/// An export on a server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uri {
    pub address: Address,
    pub export: String,
    pub tls: Option<Tls>,
}

impl Uri {
    /// Reads a URI, or says what is wrong with it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").ok_or(
            "an NBD URI looks like nbd://HOST:PORT/EXPORT or nbd+unix:///EXPORT?socket=PATH",
        )?;
        let (secure, unix) = match &*scheme.to_ascii_lowercase() {
            "nbd" => (false, false),
            "nbds" => (true, false),
            "nbd+unix" => (false, true),
            "nbds+unix" => (true, true),
            _ => return Err("the scheme must be nbd, nbds, nbd+unix or nbds+unix".into()),
        };
        if rest.contains('#') {
            return Err("a '#' must be written as %23".into());
        }
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, export) = rest.split_once('/').unwrap_or((rest, ""));
        let export = decode_text(export)?;
        if export.len() > LONGEST_STRING {
            return Err(format!("the export's name is longer than {LONGEST_STRING} bytes"));
        }
        // A user's name matters only to pre-shared keys.
        let host = decode_text(authority.rsplit('@').next().unwrap_or_default())?;
        let mut tls = Tls { hostname: String::new(), verify_peer: true, certificates: None };
        let mut socket = None;
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            match (key, value) {
                ("socket", _) if unix => socket = Some(decode_path(value)?),
                ("socket", _) => return Err("socket= needs nbd+unix or nbds+unix".into()),
                _ if key.starts_with("tls-") && !secure => {
                    return Err(format!("{key}= needs nbds or nbds+unix"));
                }
                ("tls-type", "x509") => {}
                ("tls-type" | "tls-psk-file", _) => {
                    return Err("TLS works only with x509 certificates".into());
                }
                ("tls-hostname", _) => tls.hostname = decode_text(value)?,
                ("tls-certificates", _) => tls.certificates = Some(decode_path(value)?),
                ("tls-verify-peer", "1" | "true") => tls.verify_peer = true,
                ("tls-verify-peer", "0" | "false") => tls.verify_peer = false,
                ("tls-verify-peer", _) => return Err("tls-verify-peer takes 0 or 1".into()),
                _ => return Err(format!("the parameter {key:?} is unknown")),
            }
        }
        let address = match socket.filter(|path| !path.as_os_str().is_empty()) {
            _ if !unix => Address::tcp(&host, "localhost")?,
            Some(path) if host.is_empty() => Address::Unix(path),
            _ => return Err(format!("the form is {scheme}:///EXPORT?socket=PATH")),
        };
        if tls.hostname.is_empty() {
            tls.hostname = match &address {
                Address::Tcp(host, _) => host.clone(),
                Address::Unix(_) => "localhost".into(),
            };
        }
        Ok(Self { address, export, tls: secure.then_some(tls) })
    }
}

fn decode(text: &str) -> Result<Vec<u8>, String> {
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match text.split('%').skip(1).all(is_escape) {
        true => Ok(percent_encoding::percent_decode_str(text).collect()),
        false => Err("a '%' must be written as %25".into()),
    }
}

fn decode_text(text: &str) -> Result<String, String> {
    let decoded = String::from_utf8(decode(text)?).ok().filter(|text| !text.contains('\0'));
    decoded.ok_or_else(|| "a name must be UTF-8 without %00".into())
}

fn decode_path(text: &str) -> Result<PathBuf, String> {
    Ok(OsString::from_vec(decode(text)?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Uri {
        Uri::parse(text).unwrap()
    }

    #[test]
    fn exactly_one_slash_is_removed_from_the_name() {
        let names = ["", "/", "/disk", "//disk", "/a%20b+c%2F"];
        let parsed = names.map(|path| parse(&format!("nbd://host{path}")).export);
        assert_eq!(parsed, ["", "", "disk", "/disk", "a b+c/"]);
    }

    #[test]
    fn addresses_have_defaults_brackets_and_an_abstract_form() {
        let tcp = |host: &str, port| Address::Tcp(host.into(), port);
        assert_eq!(parse("nbd://").address, tcp("localhost", PORT));
        assert_eq!(parse("NBD://me@[::1]:99/x").address, tcp("::1", 99));
        assert_eq!(parse("nbd+unix://?socket=%00/a").address, Address::Unix("\0/a".into()));
    }

    #[test]
    fn tls_verifies_the_host_unless_told_otherwise() {
        assert_eq!(parse("nbd://host").tls, None);
        let tls = parse("nbds://host").tls.unwrap();
        assert_eq!((&*tls.hostname, tls.verify_peer), ("host", true));
        let tls = parse("nbds://host?tls-hostname=other&tls-verify-peer=0").tls.unwrap();
        assert_eq!((&*tls.hostname, tls.verify_peer), ("other", false));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, complaint) in [
            ("nbd:host:10809", "looks like"),
            ("nbd+vsock://2", "scheme"),
            ("nbd://host:65536", "port"),
            ("nbd://::1", "brackets"),
            ("nbd://host/%4", "%25"),
            ("nbd://host/%00", "UTF-8"),
            ("nbd://host?sokcet=a", "\"sokcet\" is unknown"),
            ("nbd://host?socket=a", "needs nbd+unix"),
            ("nbd://host?tls-certificates=a", "needs nbds"),
            ("nbds://host?tls-type=psk", "x509"),
            ("nbd+unix:///run/socket", "?socket=PATH"),
            (&format!("nbd://host/{}", "x".repeat(4097)), "4096"),
        ] {
            let error = Uri::parse(text).unwrap_err();
            assert!(error.contains(complaint), "{text}: {error}");
        }
    }
}
