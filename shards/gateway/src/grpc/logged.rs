//! What a call tells the access log, and what a client tells the metrics.

use bytes::Bytes;
use http::HeaderMap;
use rmq_guard::access::{Need, Resource};
use rmq_wire::grpc::{ClientType, Settings, sent_messages};

use super::check::name_of;
use crate::meters::{Details, GrpcClient, Visit};

/// Of a language or a version.
const LABEL_BYTES_MAX: usize = 32;

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn note_headers(visit: &Visit, headers: &HeaderMap) {
    let [client_id, trace_parent, trace_state] =
        ["x-mq-client-id", "traceparent", "tracestate"].map(|name| header(headers, name));
    visit.describe(Details { client_id, trace_parent, trace_state, ..Details::default() });
}

pub(super) fn note_needs(visit: &Visit, needs: &[Need]) {
    for need in needs {
        visit.describe(match need.resource {
            Resource::Topic(name) => Details { topic: Some(name), ..Details::default() },
            Resource::Group(name) => Details { group: Some(name), ..Details::default() },
            _ => continue,
        });
    }
}

/// OpenTelemetry's agents put a send's context among the message's properties, and the API has a field for it.
pub(super) fn note_send(visit: &Visit, request: &Bytes) {
    let Some(Ok(first)) = sent_messages(request).next() else { return };
    let property =
        |name| first.user_properties().map_while(Result::ok).find(|it| it.0 == name).map(|it| it.1);
    let (trace_parent, trace_state) = (property("traceparent"), property("tracestate"));
    visit.describe(Details { trace_parent, trace_state, ..Details::default() });
    visit.describe(Details { trace_parent: Some(first.trace_context), ..Details::default() });
}

/// As a producer, until [`with_settings`] says more.
pub(super) fn client(headers: &HeaderMap) -> GrpcClient {
    let [language, version] = ["x-mq-language", "x-mq-client-version"].map(|name| {
        header(headers, name).filter(|it| it.len() <= LABEL_BYTES_MAX).unwrap_or("other").to_ascii_lowercase()
    });
    GrpcClient { consumer: None, language, version }
}

/// For settings that were accepted. A simple consumer pulls, in RocketMQ's words.
pub(super) fn with_settings(client: &GrpcClient, settings: &Settings) -> GrpcClient {
    let mode = if settings.client_type() == ClientType::PushConsumer { "push" } else { "pull" };
    let consumer = settings.subscription.as_ref().map(|it| (name_of(&it.group).to_owned(), mode));
    GrpcClient { consumer, ..client.clone() }
}
