//! A line of JSON for each request.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use offcopy_s3::Request;
use serde_json::json;

use super::outlet::Outlet;

pub struct AccessLog {
    outlet: Outlet,
    is_failing: AtomicBool,
}

impl AccessLog {
    pub fn open(path: &Path) -> io::Result<Self> {
        let owned = path.to_owned();
        let open = || File::options().append(true).create(true).open(owned);
        let outlet = if path.as_os_str() == "-" {
            Outlet::new(io::stdout().as_fd().try_clone_to_owned()?.into())
        } else if path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo()) {
            Outlet::queued(open)
        } else {
            Outlet::new(open()?)
        };
        Ok(Self { outlet: outlet?, is_failing: false.into() })
    }

    /// Fails, with the cause, only for the first of a row of failures.
    pub fn write(&self, request: &Request<'_>) -> Result<(), String> {
        let seconds = |duration: Duration| duration.as_micros() as f64 / 1e6;
        let line = json!({
            "format": 1,
            "time": seconds(request.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()),
            "id": request.id,
            "client": request.client.to_string(),
            "access_key": request.access_key,
            "method": request.method,
            "path": request.path,
            "host": request.host,
            "operation": request.operation,
            "status": request.status,
            "error": request.error,
            "received": request.received,
            "sent": request.sent,
            "seconds": seconds(request.duration),
        });
        let written = self.outlet.write(format!("{line}\n"));
        if self.is_failing.swap(written.is_err(), Relaxed) { Ok(()) } else { written }
    }

    pub fn finish(&self) {
        self.outlet.finish();
    }
}
