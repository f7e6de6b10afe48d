//! Puts the product's own log into a trace.

use std::fmt::Debug;

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::DefaultGuard;
use tracing::{Event, Metadata, Subscriber};

use crate::host::MACHINE;

/// On this thread, until it is dropped.
pub fn listen() -> DefaultGuard {
    tracing::subscriber::set_default(Narrator)
}

struct Narrator;

impl Subscriber for Narrator {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event) {
        let Some(machine) = MACHINE.with_borrow(Clone::clone) else { return };
        let level = event.metadata().level();
        event
            .record(&mut |_: &Field, text: &dyn Debug| machine.world.trace(format_args!("{level} {text:?}")));
    }

    fn new_span(&self, _: &Attributes) -> Id {
        unreachable!("spans are not enabled")
    }

    fn record(&self, _: &Id, _: &Record) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
