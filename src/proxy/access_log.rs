//! Writes the proxy's access log, one JSON object a line, on a thread of its own.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use rmq_gateway::meters::{Access, AccessLog, CallKind};
use rmq_runtime::Throttle;
use serde::Serialize;

use crate::logging::timestamp;

/// In place of a path.
pub const STDOUT: &str = "-";
/// How long a stop waits for the last records.
const LAST_RECORDS_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Writer {
    /// Closes when the thread ends.
    running: mpsc::Receiver<()>,
}

impl Writer {
    pub fn start(path: &Path) -> Result<(AccessLog, Self)> {
        let file = open(path).with_context(|| {
            format!("cannot open {} for the access log; check accessLogPath", path.display())
        })?;
        let ((log, batches), (alive, running)) = (AccessLog::new(), mpsc::channel());
        let (mut output, lost_count) =
            (Output { path: path.into(), file, is_torn: false }, log.lost_count.clone());
        let write_all = move || {
            let (_alive, faults) = (alive, Throttle::default());
            for batch in batches {
                if let Err(error) = output.write(&batch) {
                    lost_count.fetch_add(batch.len() as u64, Ordering::Relaxed);
                    if faults.allows() {
                        tracing::error!(
                            "records are lost: cannot write to {}: {error}",
                            output.path.display()
                        );
                    }
                }
            }
        };
        std::thread::Builder::new().name("access-log".into()).spawn(write_all)?;
        Ok((log, Self { running }))
    }

    /// Call once the gateway has stopped, and its settings are dropped.
    pub fn finish(self) {
        let _ = self.running.recv_timeout(LAST_RECORDS_TIMEOUT);
    }
}

fn open(path: &Path) -> io::Result<File> {
    match path == Path::new(STDOUT) {
        true => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
        false => File::options().append(true).create(true).mode(0o640).open(path),
    }
}

struct Output {
    path: PathBuf,
    file: File,
    /// The last write may have ended inside a line.
    is_torn: bool,
}

impl Output {
    fn write(&mut self, batch: &[Access]) -> io::Result<()> {
        let identity = |found: io::Result<fs::Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
        // So logrotate needs to send no signal.
        if self.path != Path::new(STDOUT)
            && identity(fs::metadata(&self.path)) != identity(self.file.metadata())
        {
            self.file = open(&self.path)?;
        }
        let mut lines = Vec::from_iter(self.is_torn.then_some(b'\n'));
        for access in batch {
            serde_json::to_writer(&mut lines, &Line::of(access))?;
            lines.push(b'\n');
        }
        let written = self.file.write_all(&lines);
        self.is_torn = written.is_err();
        written
    }
}

/// The names of the trace's fields are OpenTelemetry's.
#[derive(Serialize)]
struct Line<'a> {
    time: String,
    peer: std::net::SocketAddr,
    protocol: &'static str,
    request: String,
    response: String,
    result: &'static str,
    duration_us: u64,
    request_bytes: usize,
    #[serde(skip_serializing_if = "str::is_empty")]
    user: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    client_id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    topic: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    group: &'a str,
    #[serde(flatten)]
    trace: Option<Trace>,
    #[serde(skip_serializing_if = "str::is_empty")]
    trace_state: &'a str,
}

#[derive(Serialize)]
struct Trace {
    trace_id: String,
    span_id: String,
    trace_flags: String,
}

impl<'a> Line<'a> {
    fn of(access: &'a Access) -> Self {
        let CallKind { protocol, request, response, result, .. } = access.kind();
        Self {
            time: timestamp(access.answered_at),
            peer: access.peer,
            protocol,
            request,
            response,
            result,
            duration_us: access.took.as_micros() as u64,
            request_bytes: access.request_bytes,
            user: &access.user,
            client_id: &access.client_id,
            topic: &access.topic,
            group: &access.group,
            trace: access.trace.map(|trace| Trace {
                trace_id: format!("{:032x}", trace.trace_id),
                span_id: format!("{:016x}", trace.span_id),
                trace_flags: format!("{:02x}", trace.flags),
            }),
            trace_state: &access.trace_state,
        }
    }
}
