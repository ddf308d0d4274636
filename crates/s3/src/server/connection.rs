//! One client's connection, from the handshake to the close, on a thread of its own.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use futures::future::{Either, select};
use http::header::{CONNECTION, CONTENT_TYPE, EXPECT, HOST};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use s3s::{Body, HttpResponse};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Runtime;

use super::outbound::{Outbound, Splice};
use super::socket::Socket;
use super::state::{Listener, Phase, Server};
use crate::api::{Download, Exchange};
use crate::event::{Event, Request};
use crate::store::lock;

/// The most that is read from a socket at once. More is faster and costs memory per upload.
const READ_BUFFER: usize = 256 << 10;
const MOST_HEADERS: usize = 256;

pub struct Connection<'a> {
    pub server: &'a Server,
    pub listener: Listener<'a>,
    pub client: SocketAddr,
}

fn text(status: StatusCode, text: String) -> HttpResponse {
    let mut response = HttpResponse::new(text.into());
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4"));
    response
}

/// An element of an error reply. s3s has made XML of the error by the time that it comes back.
fn error_field(response: &HttpResponse, name: &str) -> Option<String> {
    let xml = response.body().bytes().filter(|_| response.status().as_u16() >= 400)?;
    let (_, rest) = str::from_utf8(&xml).ok()?.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0.replace("&apos;", "'"))
}

impl Connection<'_> {
    /// Fails only if the connection cannot be set up. How a client leaves is its own business.
    pub fn run(&self, runtime: &Runtime, stream: std::net::TcpStream) -> io::Result<()> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        runtime.block_on(async {
            let talk = pin!(self.talk(tokio::net::TcpStream::from_std(stream)?));
            select(talk, pin!(self.reached(Phase::Ending))).await;
            Ok(())
        })
    }

    async fn reached(&self, phase: Phase) {
        let _ = self.server.phase.subscribe().wait_for(|now| *now >= phase).await;
    }

    async fn talk(&self, stream: tokio::net::TcpStream) {
        let (idle, splice) =
            (self.server.idle, Arc::new(Splice::new(self.server.placeholders.clone())));
        let mut socket = Socket::new(stream, Arc::clone(&splice), idle);
        match self.server.tls.as_ref().map(|tls| lock(tls).clone()) {
            None => self.serve(&mut socket, Some(&splice)).await,
            Some(tls) => {
                if let Ok(Ok(stream)) = tokio::time::timeout(idle, tls.accept(&mut socket)).await {
                    self.serve(stream, None).await;
                }
            }
        }
        select(pin!(socket.linger()), pin!(self.reached(Phase::Draining))).await;
    }

    async fn serve(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        splice: Option<&Arc<Splice>>,
    ) {
        let service = hyper::service::service_fn(|request| async {
            Ok::<_, Infallible>(self.exchange(request, splice).await)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.server.idle)
            .max_buf_size(READ_BUFFER)
            .max_headers(MOST_HEADERS)
            // Or hyper would watch for the client's close during a long Complete, and time out.
            .half_close(true)
            // Or hyper would copy the placeholders for `sendfile`.
            .writev(true)
            .serve_connection(TokioIo::new(stream), service);
        let draining = pin!(self.reached(Phase::Draining));
        if let Either::Right(((), mut connection)) = select(pin!(connection), draining).await {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn exchange(
        &self,
        request: http::Request<Incoming>,
        splice: Option<&Arc<Splice>>,
    ) -> HttpResponse {
        let (began, time, exchange) =
            (Instant::now(), SystemTime::now(), Arc::<Exchange>::default());
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let host = request.headers().get(HOST).cloned();
        let cors = &self.server.api.config.cors;
        let allowed_origin = cors.allowed_origin(request.headers());
        let mut response = self.answer(request, &exchange).await;
        let (error, message) = (error_field(&response, "Code"), error_field(&response, "Message"));
        if let Some(download) = response.extensions_mut().remove::<Arc<Download>>() {
            *response.body_mut() = Body::http_body(Outbound::new(download, splice));
        }
        let id = format!("{:016X}", self.server.next_id.fetch_add(1, Relaxed));
        let headers = response.headers_mut();
        headers.extend(HeaderValue::from_str(&id).map(|id| (s3s::header::X_AMZ_REQUEST_ID, id)));
        // The metrics need no keys, so they are not for other sites' pages to read.
        let is_metrics = exchange.operation.get().is_some_and(|name| name == "Metrics");
        cors.finish(allowed_origin.filter(|_| !is_metrics), headers);
        if !exchange.is_body_read.load(Relaxed) {
            // What is left of the body would be taken for the next request.
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let has_body = method != Method::HEAD && response.status() != StatusCode::NOT_MODIFIED;
        let request = Request {
            id: &id,
            time,
            client: self.client,
            method: method.as_str(),
            path: uri.path(),
            operation: exchange.operation.get().map(String::as_str),
            access_key: exchange.caller.get().and_then(|caller| caller.access_key()),
            host: host.as_ref().and_then(|host| host.to_str().ok()),
            status: response.status().as_u16(),
            error: error.as_deref(),
            message: message.as_deref(),
            received: exchange.received.load(Relaxed),
            sent: if has_body { response.body().size_hint().lower() } else { 0 },
            duration: began.elapsed(),
        };
        self.server.metrics.count(&request);
        (self.listener)(&Event::Answered(request));
        response
    }

    async fn answer(
        &self,
        request: http::Request<Incoming>,
        exchange: &Arc<Exchange>,
    ) -> HttpResponse {
        let (head, incoming) = request.into_parts();
        let is_empty = incoming.is_end_stream();
        // hyper sends no "100 Continue" for an empty body. botocore then misreads every later reply
        // on the connection, so this one must close it.
        exchange.is_body_read.store(is_empty && !head.headers.contains_key(EXPECT), Relaxed);
        if let Some((operation, response)) = self.own_page(&head) {
            exchange.operation.get_or_init(|| operation.into());
            return response;
        }
        self.server.api.answer(head, incoming, exchange).await
    }

    /// The pages that need no signature. No bucket's name can begin with an underscore.
    fn own_page(&self, head: &Parts) -> Option<(&'static str, HttpResponse)> {
        let (api, path) = (&self.server.api, head.uri.path());
        if !path.starts_with("/_") || api.has_bucket_in_host(head) {
            return None;
        }
        Some(match (head.method.as_str(), path) {
            ("GET" | "HEAD", "/_health") => match api.store.check_health() {
                Ok(()) => ("Health", text(StatusCode::OK, "ok\n".into())),
                Err(error) => {
                    ("Health", text(StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")))
                }
            },
            ("GET", "/_metrics") => {
                ("Metrics", text(StatusCode::OK, self.server.metrics.render(&api.store)))
            }
            _ => return None,
        })
    }
}
