//! Requests 21 and 201: every topic or group, in pages for a client that asks for them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rmq_broker::Catalog;
use rmq_wire::body::{self, DataVersion};
use rmq_wire::code::response;
use serde::Serialize;

use super::lookup::take_turn;
use super::reply::{BODY_BYTES_MAX, Outcome, Refusal, Reply};
use super::{Request, Session};
use crate::memory::Signal;

/// A page ends once it has this much, whatever count the client asked for.
const PAGE_BYTES: usize = 1 << 20;
/// The core turns to other work after encoding this many entries, or passing over this many.
const SLICE_ENTRIES: usize = 256;
const SLICE_SKIPS: usize = 4096;
const SNAPSHOTS_MAX: usize = 4;
const SNAPSHOT_LIFE: Duration = Duration::from_secs(30);

/// The names that one kind of table has on the wire.
struct Table {
    opening: &'static str,
    start_field: &'static str,
    count_field: &'static str,
    total_field: &'static str,
}

const TOPICS: Table = Table {
    opening: r#"{"topicConfigTable":{"#,
    start_field: "topicSeq",
    count_field: "maxTopicNum",
    total_field: "totalTopicNum",
};

const GROUPS: Table = Table {
    opening: r#"{"forbiddenTable":{},"subscriptionGroupTable":{"#,
    start_field: "groupSeq",
    count_field: "maxGroupNum",
    total_field: "totalGroupNum",
};

/// The catalogs that one core's clients are paging through. A client starts again whenever the
/// version changes between two pages, so on a busy broker it would otherwise never finish.
#[derive(Default)]
pub(crate) struct Snapshots {
    /// With the time of its last page; the longest unused comes first.
    kept: RefCell<VecDeque<(Arc<Catalog>, Instant)>>,
    added: Signal,
}

impl Snapshots {
    /// Frees the snapshots that nobody reads any more. It never ends.
    pub async fn expire(&self) {
        loop {
            let oldest = self.kept.borrow().front().map(|&(_, used)| used);
            match oldest {
                Some(used) if used.elapsed() >= SNAPSHOT_LIFE => drop(self.kept.borrow_mut().pop_front()),
                Some(used) => rmq_runtime::sleep_until(used + SNAPSHOT_LIFE).await,
                None => self.added.listen().await,
            }
        }
    }

    fn find(&self, version: DataVersion) -> Option<Arc<Catalog>> {
        let kept = self.kept.borrow();
        kept.iter().map(|(catalog, _)| catalog).find(|catalog| catalog.data_version() == version).cloned()
    }

    fn keep(&self, catalog: &Arc<Catalog>) {
        let mut kept = self.kept.borrow_mut();
        kept.retain(|(other, _)| other.version() != catalog.version());
        if kept.len() == SNAPSHOTS_MAX {
            kept.pop_front();
        }
        kept.push_back((catalog.clone(), Instant::now()));
        self.added.raise();
    }
}

/// Which entries of which catalog a request asks for.
struct Page {
    catalog: Arc<Catalog>,
    start: usize,
    /// `None` for a client that knows no pages.
    count: Option<usize>,
}

pub(super) async fn topics(session: Session<'_>, request: &Request) -> Outcome {
    let _turn = take_turn(session).await;
    let page = Page::asked(session, request, &TOPICS)?;
    let entries = page.catalog.topics().map(|topic| (&*topic.config.topic_name, &topic.config));
    page.write(session, &TOPICS, entries, page.catalog.topic_count()).await
}

pub(super) async fn groups(session: Session<'_>, request: &Request) -> Outcome {
    let _turn = take_turn(session).await;
    let page = Page::asked(session, request, &GROUPS)?;
    let entries = page.catalog.groups().map(|group| (&*group.config.group_name, &group.config));
    page.write(session, &GROUPS, entries, page.catalog.group_count()).await
}

impl Page {
    /// A version that is no longer kept gets the first page of the present one.
    fn asked(session: Session, request: &Request, table: &Table) -> Result<Self, Refusal> {
        let present = Arc::clone(&session.core.catalog());
        if request.field(table.start_field).is_none() {
            return Ok(Self { catalog: present, start: 0, count: None });
        }
        let start = request.number::<u32>(table.start_field)? as usize;
        let count = Some(request.number_or(table.count_field, u32::MAX)?.max(1) as usize);
        let version = request.field("dataVersion").and_then(|text| body::decode(text.as_bytes()).ok());
        Ok(match version.and_then(|version| session.connection.site.snapshots.find(version)) {
            Some(catalog) => Self { catalog, start, count },
            None if version == Some(present.data_version()) => Self { catalog: present, start, count },
            None => Self { catalog: present, start: 0, count },
        })
    }

    async fn write<'a>(
        &self,
        session: Session<'_>,
        table: &Table,
        mut entries: impl Iterator<Item = (&'a str, &'a (impl Serialize + 'a))>,
        total: usize,
    ) -> Outcome {
        let start = self.start.min(total);
        for skipped in (0..start).step_by(SLICE_SKIPS) {
            entries.nth(SLICE_SKIPS.min(start - skipped) - 1);
            rmq_runtime::yield_now().await;
        }
        let mut body = Vec::from(table.opening);
        for (written, (name, config)) in entries.enumerate() {
            // Java takes a list that lacks one entry for complete, so the last never gets a page of its own.
            let is_last = start + written + 1 == total;
            if !is_last && self.count.is_some_and(|count| written >= count || body.len() >= PAGE_BYTES) {
                session.connection.site.snapshots.keep(&self.catalog);
                break;
            }
            if written > 0 {
                body.push(b',');
            }
            body::encode_into(&mut body, &name);
            body.push(b':');
            body::encode_into(&mut body, config);
            if body.len() > BODY_BYTES_MAX {
                let remark = format!(
                    "the list of {total} entries passes the 16 MiB that a client accepts in one reply; use a \
                     client that asks for pages, such as RocketMQ 5.5's"
                );
                return Err(Refusal::new(response::SYSTEM_ERROR, remark));
            }
            if (written + 1) % SLICE_ENTRIES == 0 {
                rmq_runtime::yield_now().await;
            }
        }
        body.extend_from_slice(br#"},"dataVersion":"#);
        body::encode_into(&mut body, &self.catalog.data_version());
        body.push(b'}');
        Ok(Reply::Table { total: (table.total_field, total as i64), body })
    }
}
