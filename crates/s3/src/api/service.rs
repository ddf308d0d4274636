//! One request, from its headers to its reply.

use std::sync::Arc;

use http::header::{AUTHORIZATION, CONTENT_TYPE, RANGE};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use hyper::body::{Body as _, Incoming};
use s3s::config::{S3Config, StaticConfigProvider};
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::{Body, HttpResponse, S3Result, dto, s3_error};

use super::authorize::{act_for, denied};
use super::body::{Inbound, LONGEST_XML, Payload};
use super::cors::Cors;
use super::exchange::{Context, Exchange};
use super::fields::{Pairs, header, query};
use super::form::Form;
use super::gate::Gate;
use super::host::Address;
use super::operations::Operations;
use super::screen;
use super::signature::{self, SIGNATURE_PARAMETER};
use crate::access::Keyring;
use crate::store::{HEADERS, Store, is_bucket_name, lock};

pub struct Config {
    pub region: String,
    /// The host names under which a bucket's name comes first.
    pub domains: Vec<String>,
    pub cors: Cors,
    pub is_tls: bool,
}

pub struct Api {
    pub store: Arc<Store>,
    pub keys: Keyring,
    pub config: Config,
    gate: Gate,
    s3s: S3Service,
}

impl Api {
    pub fn new(store: Store, keys: Keyring, config: Config) -> Self {
        let (store, mut limits) = (Arc::new(store), S3Config::default());
        limits.xml_max_body_size = LONGEST_XML;
        let (gate, region) = (Gate::new(&store), config.region.clone());
        let mut builder = S3ServiceBuilder::new(Operations { store: Arc::clone(&store), region });
        builder.set_config(Arc::new(StaticConfigProvider::new(Arc::new(limits))));
        builder.set_auth(gate.clone());
        builder.set_access(gate.clone());
        Self { store, keys, config, gate, s3s: builder.build() }
    }

    fn address(&self, head: &Parts) -> Address {
        Address::new(head, &self.config.domains, &self.store, self.config.is_tls)
    }

    /// Whether the whole of a request's path is a key.
    pub fn has_bucket_in_host(&self, head: &Parts) -> bool {
        self.address(head).bucket_in_host.is_some()
    }

    pub async fn answer(
        &self,
        head: Parts,
        body: Incoming,
        exchange: &Arc<Exchange>,
    ) -> HttpResponse {
        let answer = self.try_answer(head, body, exchange).await;
        let answer = lock(&exchange.body_error).take().map_or(answer, Err);
        let mut response = answer.or_else(|error| error.to_http_response()).unwrap_or_else(|_| {
            let mut response = HttpResponse::default();
            *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
            response
        });
        correct_xml(&mut response, exchange.operation.get().map_or("", String::as_str));
        response
    }

    async fn try_answer(
        &self,
        mut head: Parts,
        incoming: Incoming,
        exchange: &Arc<Exchange>,
    ) -> S3Result<HttpResponse> {
        screen::check_size(&head)?;
        if head.method == Method::OPTIONS {
            exchange.operation.get_or_init(|| "Preflight".into());
            return self.config.cors.preflight(&head.headers);
        }
        let (address, query) = (self.address(&head), query(&head.uri));
        let path = match &address.bucket_in_host {
            Some(bucket) if is_bucket_name(bucket) => format!("/{bucket}{}", head.uri.path()),
            Some(_) => return Err(s3_error!(InvalidBucketName, "The host names no valid bucket.")),
            None => head.uri.path().into(),
        };
        if let Some(content_type) = form_type(&head) {
            let bucket = path.trim_matches('/');
            if bucket.contains('/') || !query.is_empty() {
                return Err(s3_error!(MethodNotAllowed, "A form must be sent to a bucket's URL."));
            }
            let body = Inbound::new(incoming, &head.headers, Payload::Unsigned, exchange);
            let form = Form { bucket, content_type: &content_type, address, exchange };
            return form.upload(body, (&self.store, &self.keys, &self.gate)).await;
        }

        let verified = signature::verify(&head, &query, &self.keys)?;
        let caller = self.keys.caller(verified.as_ref().map(|v| Arc::clone(&v.signer.key)));
        exchange.caller.get_or_init(|| caller.clone());
        let may_be_public = matches!(head.method, Method::GET | Method::HEAD);
        if caller.key.is_none() && (caller.public.is_empty() || !may_be_public) {
            return Err(denied(&caller));
        }
        let payload = Payload::new(&mut head.headers, verified)?;
        let body = match incoming.is_end_stream() {
            true => payload.finish().map(|_| Body::empty())?,
            false => Body::http_body(Inbound::new(incoming, &head.headers, payload, exchange)),
        };
        normalise(&mut head, &path, query)?;
        let _acting = act_for(&caller)?;
        head.extensions.insert(Context { caller, address, exchange: Arc::clone(exchange) });
        let response = self.s3s.call(http::Request::from_parts(head, body)).await;
        response.map_err(|_| s3_error!(InternalError, "cannot write the reply"))
    }
}

/// The `Content-Type` of a request that is an HTML form.
fn form_type(head: &Parts) -> Option<String> {
    let types = head.headers.get_all(CONTENT_TYPE).iter().filter(|_| head.method == Method::POST);
    let mut types = types.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    types.find(|kind| kind.to_ascii_lowercase().starts_with("multipart/form-data"))
}

/// Gives a request whose signature has been checked the one form that s3s is to see: unsigned, with
/// the bucket in the path and its headers as headers.
fn normalise(head: &mut Parts, path: &str, query: Pairs) -> S3Result<()> {
    head.headers.remove(AUTHORIZATION);
    // RFC 9110 has a server ignore a range that it does not understand, and S3 ignores several.
    let range = header(&head.headers, "range").filter(|range| dto::Range::parse(range).is_ok());
    if range.is_none() || head.headers.get_all(RANGE).iter().count() > 1 {
        head.headers.remove(RANGE);
    }
    if query.is_empty() && path == head.uri.path() {
        return Ok(());
    }
    let mut kept = form_urlencoded::Serializer::new(String::new());
    for (name, value) in query.iter().filter(|(name, _)| name != SIGNATURE_PARAMETER) {
        // The JavaScript SDK v2 moves these headers into the query of a presigned URL.
        let mut movable = HEADERS.into_iter().chain(["content-md5"]);
        match movable.find(|header| header.eq_ignore_ascii_case(name)) {
            Some(header) => {
                let value = HeaderValue::from_str(value)
                    .map_err(|_| s3_error!(InvalidArgument, "{name} is not valid."))?;
                head.headers.insert(HeaderName::from_static(header), value);
            }
            None => _ = kept.append_pair(name, value),
        }
    }
    let target = format!("{path}?{}", kept.finish());
    head.uri = target.trim_end_matches('?').parse().map_err(|_| s3_error!(InvalidURI))?;
    Ok(())
}

/// Corrects two things in the XML that s3s writes. An object's data is not yet in the reply.
fn correct_xml(response: &mut HttpResponse, operation: &str) {
    let bytes = response.body().bytes().unwrap_or_default();
    let is_control = |byte: &u8| *byte < b' ' && !matches!(byte, b'\n' | b'\t');
    if operation != "GetObjectAttributes" && !bytes.iter().any(is_control) {
        return;
    }
    // A parser reads a carriage return as a line feed unless it is escaped. S3 also escapes the
    // control characters that XML 1.0 cannot carry at all.
    let mut xml = String::with_capacity(bytes.len());
    for c in String::from_utf8_lossy(&bytes).chars() {
        match u8::try_from(c).ok().filter(is_control) {
            Some(code) => xml += &format!("&#{code};"),
            None => xml.push(c),
        }
    }
    if operation == "GetObjectAttributes" {
        // S3 sends this ETag, alone of all, without quotes.
        xml = xml.replace("<ETag>\"", "<ETag>").replace("\"</ETag>", "</ETag>");
    }
    *response.body_mut() = xml.into();
}
