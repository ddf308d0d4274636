//! Counts of what the gateway has done, in Prometheus's text format. They name no bucket or key.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::event::Request;
use crate::store::{Store, lock};

/// The upper bounds of the histogram, in seconds.
const BOUNDS: [f64; 8] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, f64::INFINITY];

#[derive(Default)]
struct PerOperation {
    statuses: BTreeMap<u16, u64>,
    at_most: [u64; BOUNDS.len()],
    seconds: f64,
}

#[derive(Default)]
pub struct Metrics {
    operations: Mutex<BTreeMap<String, PerOperation>>,
    received: AtomicU64,
    sent: AtomicU64,
    pub connections: AtomicUsize,
    pub connections_refused: AtomicU64,
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

impl Page {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = name;
        self.text += &format!("# HELP offcopy_s3_{name} {help}\n# TYPE offcopy_s3_{name} {kind}\n");
        self
    }

    /// `rest` is what follows the family's name: a suffix, labels or nothing.
    fn sample(&mut self, rest: &str, value: impl Display) -> &mut Self {
        self.text += &format!("offcopy_s3_{}{rest} {value}\n", self.family);
        self
    }

    fn counter(&mut self, name: &'static str, help: &str, count: &AtomicU64) {
        self.family(name, "counter", help).sample("", count.load(Relaxed));
    }
}

impl Metrics {
    pub fn count(&self, request: &Request<'_>) {
        self.received.fetch_add(request.received, Relaxed);
        self.sent.fetch_add(request.sent, Relaxed);
        let seconds = request.duration.as_secs_f64();
        let mut operations = lock(&self.operations);
        let counts = operations.entry(request.operation.unwrap_or("Unknown").into()).or_default();
        *counts.statuses.entry(request.status).or_default() += 1;
        counts.seconds += seconds;
        for (count, bound) in counts.at_most.iter_mut().zip(BOUNDS) {
            *count += u64::from(seconds <= bound);
        }
    }

    fn render_requests(&self, page: &mut Page) {
        let operations = lock(&self.operations);
        page.family("requests_total", "counter", "Requests answered.");
        for (name, counts) in operations.iter() {
            for (status, count) in &counts.statuses {
                page.sample(&format!(r#"{{operation="{name}",status="{status}"}}"#), count);
            }
        }
        page.family("request_duration_seconds", "histogram", "Time until the reply's headers.");
        for (name, counts) in operations.iter() {
            for (count, bound) in counts.at_most.iter().zip(BOUNDS) {
                let bound = bound.to_string().replace("inf", "+Inf");
                page.sample(&format!(r#"_bucket{{operation="{name}",le="{bound}"}}"#), count);
            }
            page.sample(&format!(r#"_sum{{operation="{name}"}}"#), counts.seconds);
            let total = counts.at_most[BOUNDS.len() - 1];
            page.sample(&format!(r#"_count{{operation="{name}"}}"#), total);
        }
    }

    pub fn render(&self, store: &Store) -> String {
        let (mut page, counters) = (Page::default(), &store.counters);
        self.render_requests(&mut page);
        page.counter("received_bytes_total", "Bytes of request bodies.", &self.received);
        page.counter("sent_bytes_total", "Bytes of reply bodies begun.", &self.sent);
        page.family("connections", "gauge", "Open connections.")
            .sample("", self.connections.load(Relaxed));
        page.counter("refused_connections_total", "Turned away.", &self.connections_refused);
        page.counter(
            "expired_uploads_total",
            "Abandoned uploads removed.",
            &counters.uploads_expired,
        );
        page.family(
            "parts_total",
            "counter",
            "Parts, by whether they went into the future object.",
        )
        .sample(r#"{place="object"}"#, counters.parts_placed.load(Relaxed))
        .sample(r#"{place="spill"}"#, counters.parts_spilled.load(Relaxed));
        let copied = *lock(&counters.copied);
        page.family(
            "copied_bytes_total",
            "counter",
            "Bytes of copies and Completes, by their way.",
        )
        .sample(r#"{step="skipped"}"#, copied.skipped)
        .sample(r#"{step="shared"}"#, copied.shared)
        .sample(r#"{step="offloaded"}"#, copied.offloaded)
        .sample(r#"{step="streamed"}"#, copied.streamed);
        page.text
    }
}
