//! Requests to one bucket.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use http::header::{CONTENT_LENGTH, EXPECT};
use http::{HeaderMap, HeaderValue, Method};
use offcopy_core::unstable::lock;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use ureq::SendBody;

use super::config::is_region;
use super::documents::{Refusal, parse};
use super::retry::Gate;
use super::{Retry, Service};
use crate::failure::{Failure, Result, WRONG_REGION};

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
/// A page of a thousand of the longest keys, encoded, takes under 4 MiB.
const LONGEST_DOCUMENT: u64 = 8 << 20;
const LONGEST_REFUSAL: u64 = 64 << 10;
const LONGEST_MESSAGE: usize = 300;
/// Where neither the user nor the server has named one.
const FIRST_REGION: &str = "us-east-1";

pub(crate) type Response = http::Response<ureq::Body>;
/// Fills the start of a buffer with the next bytes, and says how many. Only the end gives 0.
pub(crate) type Fill<'a> = Box<dyn FnMut(&mut [u8]) -> Result<usize> + 'a>;

#[derive(Clone, Copy)]
pub(crate) enum Body<'a> {
    Bytes(&'a [u8]),
    /// Its length, and what starts it for each try, which is told whether that is a retry.
    Stream(u64, &'a dyn Fn(bool) -> Result<Fill<'a>>),
}

#[derive(Clone)]
pub(crate) struct Request<'a> {
    method: Method,
    key: &'a str,
    query: Vec<String>,
    headers: HeaderMap,
    /// Whether it is made while another holds its place at the gate, which it must not wait for.
    pub is_nested: bool,
}

impl<'a> Request<'a> {
    pub fn new(method: Method, key: &'a str) -> Self {
        let (query, headers, is_nested) = Default::default();
        Self { method, key, query, headers, is_nested }
    }

    pub fn query(mut self, name: &str, value: impl ToString) -> Self {
        self.query.push(format!("{name}={}", utf8_percent_encode(&value.to_string(), IN_QUERY)));
        self
    }

    /// A value that no header can hold can only be a server's own ETag. It is sent encoded, and
    /// then matches nothing.
    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        let text = value.to_string();
        let text = utf8_percent_encode(&text, percent_encoding::CONTROLS).to_string();
        self.headers.insert(name, HeaderValue::try_from(text).expect("it is printable ASCII"));
        self
    }

    pub fn with_headers(mut self, headers: &HeaderMap) -> Self {
        self.headers.extend(headers.clone());
        self
    }
}

pub(crate) fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    header(headers, name)?.parse().ok()
}

/// Lets ureq read a body, and keeps the failure that its errors cannot carry.
struct Feed<'a>(Fill<'a>, Option<Failure>);

impl Read for Feed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.0)(buffer).map_err(|failure| {
            self.1 = Some(failure);
            io::ErrorKind::Other.into()
        })
    }
}

pub(crate) struct Client {
    pub service: Arc<Service>,
    pub bucket: String,
    region: Mutex<String>,
    gate: Gate,
    /// Whether anything has come from the endpoint that only S3 would say.
    has_answered: AtomicBool,
}

impl Client {
    pub fn new(service: Arc<Service>, bucket: &str) -> Self {
        let region = service.config.region.clone().unwrap_or(FIRST_REGION.into()).into();
        Self {
            service,
            bucket: bucket.into(),
            region,
            gate: Gate::default(),
            has_answered: false.into(),
        }
    }

    /// What `x-amz-copy-source` calls one of its objects.
    pub fn copy_source(&self, key: &str) -> String {
        format!("{}/{}", self.bucket, utf8_percent_encode(key, IN_PATH))
    }

    /// Waits before the next try, or gives the failure back if there is to be none.
    pub fn retry(&self, retry: &mut Retry, failure: Failure) -> Result<()> {
        retry.after(failure, &self.service, self.has_answered.load(Relaxed))
    }

    /// Sends a request until `read` accepts a successful answer, or the tries are used up.
    pub fn call<T>(
        &self,
        request: &Request<'_>,
        read: impl FnMut(Response) -> Result<T>,
    ) -> Result<T> {
        self.call_with((request, Body::Bytes(&[])), read)
    }

    pub fn call_with<T>(
        &self,
        (request, body): (&Request<'_>, Body<'_>),
        mut read: impl FnMut(Response) -> Result<T>,
    ) -> Result<T> {
        let (mut retry, mut has_moved) = (Retry::default(), false);
        loop {
            let region = lock(&self.region).clone();
            let send = || self.send((request, body), &region, retry.failures > 0);
            let answer = if request.is_nested { send() } else { self.gate.admit(send) };
            match answer.and_then(&mut read) {
                Ok(value) => {
                    self.has_answered.store(true, Relaxed);
                    return Ok(value);
                }
                Err(_) if !has_moved && *lock(&self.region) != region => has_moved = true,
                Err(failure) => self.retry(&mut retry, failure)?,
            }
        }
    }

    /// For a request whose answer is all in its headers.
    pub fn headers(&self, request: &Request<'_>) -> Result<HeaderMap> {
        self.call(request, |response| Ok(self.read_document(response)?.0))
    }

    pub fn document<T: DeserializeOwned>(
        &self,
        request: &Request<'_>,
        body: &[u8],
    ) -> Result<(HeaderMap, T)> {
        self.call_with((request, Body::Bytes(body)), |response| {
            let (headers, body) = self.read_document(response)?;
            Ok((headers, parse(&body)?))
        })
    }

    /// A copy or a completion that takes long fails inside an answer that began as a success.
    pub fn read_document(&self, response: Response) -> Result<(HeaderMap, Vec<u8>)> {
        let (parts, body) = response.into_parts();
        let body = body
            .into_with_config()
            .limit(LONGEST_DOCUMENT)
            .read_to_vec()
            .map_err(ureq::Error::into_io)?;
        let start = &body.trim_ascii_start()[..body.trim_ascii_start().len().min(200)];
        match start.windows(6).any(|it| it == b"<Error") {
            true => Err(self.refusal(200, &parts.headers, &body)),
            false => Ok((parts.headers, body)),
        }
    }

    fn send(
        &self,
        (request, body): (&Request<'_>, Body<'_>),
        region: &str,
        is_retry: bool,
    ) -> Result<Response> {
        self.service.check_running()?;
        let bucket = self.service.config.url_of(&self.bucket, region);
        let mark = if request.query.is_empty() { "" } else { "?" };
        let url = format!(
            "{bucket}/{}{mark}{}",
            utf8_percent_encode(request.key, IN_PATH),
            request.query.join("&")
        );
        let built = http::Request::builder().method(&request.method).uri(url).body(());
        let (mut parts, ()) =
            built.map_err(|_| Failure::Setup(format!("{bucket} is not a URL")))?.into_parts();
        parts.headers = request.headers.clone();
        self.service.sign(&mut parts, region)?;
        let agent = &self.service.agent;
        let sent = match body {
            _ if ![Method::PUT, Method::POST].contains(&request.method) => {
                agent.run(http::Request::from_parts(parts, ()))
            }
            Body::Bytes(bytes) => agent.run(http::Request::from_parts(parts, bytes)),
            Body::Stream(len, start) => {
                parts.headers.insert(CONTENT_LENGTH, len.into());
                // A server that refuses in the middle of a long body hangs up, and its reason is lost.
                if is_retry {
                    parts.headers.insert(EXPECT, HeaderValue::from_static("100-continue"));
                }
                let mut feed = Feed(start(is_retry)?, None);
                let sent =
                    agent.run(http::Request::from_parts(parts, SendBody::from_reader(&mut feed)));
                feed.1.map_or(Ok(sent), Err)?
            }
        };
        let response = sent.map_err(|error| transport_failure(error, &bucket))?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (parts, body) = response.into_parts();
        let body = body.into_with_config().limit(LONGEST_REFUSAL).read_to_vec().unwrap_or_default();
        match parse::<Refusal>(&body) {
            Err(_)
                if parts.status.as_u16() < 500
                    && !self.has_answered.load(Relaxed)
                    && !parts.headers.contains_key("x-amz-bucket-region")
                    && request.method != Method::HEAD =>
            {
                Err(Failure::Setup(format!(
                    "the endpoint is not one of S3: {bucket} answers {}",
                    parts.status
                )))
            }
            _ => Err(self.refusal(parts.status.as_u16(), &parts.headers, &body)),
        }
    }

    fn refusal(&self, status: u16, headers: &HeaderMap, body: &[u8]) -> Failure {
        let Refusal { mut code, message, region } = parse(body).unwrap_or_default();
        self.has_answered.fetch_or(!code.is_empty(), Relaxed);
        let words = match &*code {
            "" => format!("HTTP {}", http::StatusCode::from_u16(status).unwrap_or_default()),
            _ => format!("{code}: {message}"),
        };
        let mut words: String =
            self.service.without_secrets(words).chars().take(LONGEST_MESSAGE).collect();
        let right = header(headers, "x-amz-bucket-region").map(String::from).or(region);
        let mut own = lock(&self.region);
        let is_misdirected = [301, 307].contains(&status)
            || [
                "AuthorizationHeaderMalformed",
                "InvalidRegion",
                "IllegalLocationConstraintException",
            ]
            .contains(&&*code);
        if let Some(right) = right.filter(|it| is_misdirected && is_region(it)) {
            (code, words) =
                (WRONG_REGION.into(), format!("the bucket is in {right}, not in {own}"));
            // At AWS each bucket has its own region, and the AWS CLI follows too.
            let config = &self.service.config;
            if config.region.is_none() || config.endpoint.is_none() {
                *own = right;
            }
        }
        if code == "PreconditionFailed" || status == 412 {
            Failure::Changed
        } else {
            Failure::Refused { status, code, words }
        }
    }
}

fn transport_failure(error: ureq::Error, url: &str) -> Failure {
    use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    let unreachable =
        |errno, why: &str| Failure::Unreachable { errno, words: format!("{why} {url}") };
    match error {
        ureq::Error::Timeout(ureq::Timeout::Connect) => {
            unreachable(libc::ETIMEDOUT, "nothing answers at")
        }
        ureq::Error::ConnectProxyFailed(why) => {
            unreachable(libc::ECONNREFUSED, &format!("the proxy says {why} for"))
        }
        ureq::Error::HostNotFound => unreachable(libc::EHOSTUNREACH, "there is no address for"),
        ureq::Error::Io(error)
            if [ConnectionRefused, HostUnreachable, NetworkUnreachable].contains(&error.kind()) =>
        {
            unreachable(error.raw_os_error().unwrap_or(libc::ECONNREFUSED), "no connection to")
        }
        // The standard library has no kind for this.
        ureq::Error::Io(error) if error.to_string().starts_with("failed to lookup address") => {
            unreachable(libc::EHOSTUNREACH, "there is no address for")
        }
        ureq::Error::Io(error)
            if error.get_ref().is_some_and(|it| {
                matches!(it.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
            }) =>
        {
            Failure::Setup(format!(
                "{url} has an {error}; --ca-bundle names the authorities to trust"
            ))
        }
        error => error.into_io().into(),
    }
}
