//! A will is a send of its session's user, under the rules that hold when it is due.

use rmq_broker::mqtt::{Notary, Will, topic};
use rmq_guard::access::{Caller, Operation};
use rmq_guard::audit::Outcome;
use rmq_guard::quota::Usage;

use crate::warden::{Passport, Visitor, Warden};

impl Notary for Warden {
    fn allow(&self, user: &str, will: &Will) -> Result<(), String> {
        let (passport, parent) = (Passport::new(will.born_host), topic::parent_of(&will.letter.topic));
        self.refresh();
        self.identify(&passport.gate, Operation::Mqtt, |authority| {
            authority.caller_named(user, will.born_host)
        })
        .and_then(|caller| self.allow_send(&passport, &Visitor::direct(caller), Operation::Mqtt, parent))
        .map_err(|denial| denial.to_string())
    }

    /// No quota holds a will back. The tenant's next messages make up for it.
    fn record(&self, user: &str, will: &Will, outcome: Outcome) {
        let visitor =
            Visitor { vouched: Some(user.into()), ..Visitor::direct(Caller::nobody(will.born_host)) };
        let usage = Usage { messages: 1, bytes: will.letter.body.len() };
        self.note_sent(&visitor, topic::parent_of(&will.letter.topic), usage, outcome);
    }
}
