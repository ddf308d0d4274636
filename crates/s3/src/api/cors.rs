//! Letting pages from other origins use the gateway. CORS grants no right: it only tells a browser
//! that the page may send its signed requests and see the replies.

use http::header::{self as name, HeaderName};
use http::{HeaderMap, HeaderValue};
use s3s::{HttpResponse, S3Result, s3_error};

const METHODS: [&str; 5] = ["GET", "HEAD", "PUT", "POST", "DELETE"];
/// How long a browser may remember the answer to a preflight request.
const MAX_AGE_SECONDS: u32 = 3600;

/// The allowed origins. Each may have one `*`, as in S3.
pub struct Cors(pub Vec<String>);

/// Gives an origin the form in which browsers send it, or says what is wrong with it.
pub fn check_origin(origin: &str) -> Result<String, String> {
    let lowercase = origin.to_ascii_lowercase();
    let text = lowercase.strip_suffix('/').unwrap_or(&lowercase);
    let (scheme, host) = text.split_once("://").unwrap_or_default();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:[]*".contains(c);
    let is_origin = !scheme.is_empty() && !host.is_empty() && host.chars().all(is_plain);
    if text != "*" && !(is_origin && text.matches('*').count() <= 1) {
        return Err(format!(
            "the origin {origin:?} must be * or a scheme and a host, such as https://app.example.com"
        ));
    }
    let default_port = match scheme {
        "http" => ":80",
        "https" => ":443",
        _ => "",
    };
    Ok(text.strip_suffix(default_port).unwrap_or(text).into())
}

fn matches(pattern: &str, origin: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => origin.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == origin,
    }
}

impl Cors {
    /// The value for `Access-Control-Allow-Origin`, if the request's origin is allowed.
    pub fn allowed_origin(&self, request: &HeaderMap) -> Option<HeaderValue> {
        let origin = request.get(name::ORIGIN)?;
        let text = origin.to_str().ok()?;
        let pattern = self.0.iter().find(|pattern| matches(pattern, text))?;
        Some(if pattern == "*" { HeaderValue::from_static("*") } else { origin.clone() })
    }

    /// Answers an `OPTIONS` request, without looking at the storage.
    pub fn preflight(&self, request: &HeaderMap) -> S3Result<HttpResponse> {
        let method = request.get(name::ACCESS_CONTROL_REQUEST_METHOD);
        let Some(method) = method.filter(|_| request.contains_key(name::ORIGIN)) else {
            let need = "OPTIONS needs the headers Origin and Access-Control-Request-Method.";
            return Err(s3_error!(InvalidRequest, "{need}"));
        };
        if self.allowed_origin(request).is_none() || !METHODS.iter().any(|known| method == known) {
            return Err(s3_error!(
                AccessDenied,
                "The gateway's --cors does not allow this request."
            ));
        }
        let mut response = HttpResponse::default();
        let headers = response.headers_mut();
        headers.insert(name::ACCESS_CONTROL_ALLOW_METHODS, method.clone());
        headers.insert(name::ACCESS_CONTROL_MAX_AGE, MAX_AGE_SECONDS.into());
        for asked in request.get_all(name::ACCESS_CONTROL_REQUEST_HEADERS) {
            headers.append(name::ACCESS_CONTROL_ALLOW_HEADERS, asked.clone());
        }
        Ok(response)
    }

    /// Lets the page read a reply and all of its headers, such as a part's ETag.
    pub fn finish(&self, allowed_origin: Option<HeaderValue>, reply: &mut HeaderMap) {
        if let Some(origin) = allowed_origin {
            let names = Vec::from_iter(reply.keys().map(HeaderName::as_str)).join(", ");
            let names = HeaderValue::from_str(&names);
            reply.extend(names.map(|names| (name::ACCESS_CONTROL_EXPOSE_HEADERS, names)));
            reply.insert(name::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        }
        if !self.0.is_empty() {
            // Also without an origin, or a cache would hand this reply to a page that has one.
            reply.insert(name::VARY, HeaderValue::from_static("Origin"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_written_as_a_browser_sends_it() {
        assert_eq!(check_origin("HTTPS://App.example:443/").unwrap(), "https://app.example");
        for bad in ["app.example", "https://a/b", "https://*.*.example", "", "https://"] {
            assert!(check_origin(bad).is_err(), "{bad}");
        }
        let origins = ["https://a.example", "https://a.example.evil", "http://a.example"];
        assert_eq!(origins.map(|o| matches("https://*.example", o)), [true, false, false]);
    }
}
