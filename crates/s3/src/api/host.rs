//! Finding a request's bucket, which is in its host name (virtual-hosted style) or in its path.

use std::net::IpAddr;

use http::Method;
use http::request::Parts;
use http::uri::Authority;

use super::fields::header;
use crate::store::Store;

/// Where a request is aimed.
#[derive(Clone)]
pub struct Address {
    /// The bucket that the host name stands for. Without one the path begins with the bucket.
    pub bucket_in_host: Option<String>,
    /// The first label of a host name that the gateway does not know. The client may mean it as
    /// the bucket.
    pub unknown_label: Option<String>,
    /// The URL as the client knows it, without its query.
    pub url: String,
}

/// Gives a domain the form in which it is compared, or says what is wrong with it.
pub fn check_domain(domain: &str) -> Result<String, String> {
    let name = domain.strip_suffix('.').unwrap_or(domain).to_ascii_lowercase();
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    match name.split('.').all(is_label) && name.parse::<IpAddr>().is_err() {
        true => Ok(name),
        false => Err(format!(
            "the domain {domain:?} must be a host name such as s3.example.com, without a scheme, \
             a port or a wildcard"
        )),
    }
}

impl Address {
    pub fn new(head: &Parts, domains: &[String], store: &Store, is_tls: bool) -> Self {
        let authority = header(&head.headers, "host").unwrap_or_default();
        let is_https = is_tls || header(&head.headers, "x-forwarded-proto") == Some("https");
        let scheme = if is_https { "https" } else { "http" };
        let url = format!("{scheme}://{authority}{}", head.uri.path());
        let mut address = Self { bucket_in_host: None, unknown_label: None, url };

        let host = authority.parse::<Authority>().map(|parsed| parsed.host().to_ascii_lowercase());
        let host = host.unwrap_or_default();
        let host = host.strip_suffix('.').unwrap_or(&host);
        let is_ip_address = host.starts_with('[') || host.parse::<IpAddr>().is_ok();
        if is_ip_address || domains.iter().any(|domain| domain == host) {
            return address;
        }
        let below = |domain: &str| host.strip_suffix(domain)?.strip_suffix('.');
        let below_domain =
            domains.iter().filter_map(|domain| below(domain)).min_by_key(|b| b.len());
        // `PUT /` can only be meant to create the bucket.
        let creates = head.method == Method::PUT && head.uri.path() == "/";
        let is_meant = |bucket: &&str| creates || store.has_bucket(bucket);
        match below_domain.or_else(|| below("localhost").filter(is_meant)) {
            Some(bucket) => address.bucket_in_host = Some(bucket.into()),
            None => address.unknown_label = host.split('.').next().map(String::from),
        }
        address
    }
}
