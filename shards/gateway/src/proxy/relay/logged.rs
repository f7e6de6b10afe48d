//! What a relayed request tells the metrics and the access log.

use rmq_wire::code::request::*;
use rmq_wire::frame::Frame;
use rmq_wire::grpc::property::TRACE_CONTEXT;
use rmq_wire::message::property;

use super::Session;
use crate::meters::{Called, Details, Response, Visit};

impl Session<'_> {
    pub(super) fn visit(&self, frame: &Frame, code: i32, request_bytes: usize) -> Visit {
        let called = Called::remoting(code, frame.is_one_way(), Response::None);
        let visit = Visit::new(&self.relay.meters, called, self.gate.address(), std::time::Instant::now());
        if visit.is_logged() {
            describe(&visit, frame, code, request_bytes);
        }
        visit
    }
}

fn describe(visit: &Visit, frame: &Frame, code: i32, request_bytes: usize) {
    let first_of = |names: &[&str]| names.iter().find_map(|name| frame.field(name));
    let has_letters = matches!(code, SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE | SEND_REPLY_MESSAGE_V2);
    visit.describe(Details {
        user: frame.field("AccessKey"),
        client_id: frame.field("clientID"),
        topic: if has_letters { frame.field("b") } else { first_of(&["topic", "originTopic"]) },
        group: if has_letters {
            frame.field("a")
        } else {
            first_of(&["consumerGroup", "producerGroup", "group"])
        },
        request_bytes: Some(request_bytes),
        trace_parent: frame.field("traceparent"),
        trace_state: frame.field("tracestate"),
    });
    // OpenTelemetry's agents put a send's context among the message's properties.
    let properties = frame.field(if has_letters { "i" } else { "properties" }).unwrap_or_default();
    let [trace_parent, trace_state, context] =
        ["traceparent", "tracestate", TRACE_CONTEXT].map(|name| property::last(properties, name));
    visit.describe(Details { trace_parent, trace_state, ..Details::default() });
    visit.describe(Details { trace_parent: context, ..Details::default() });
}
