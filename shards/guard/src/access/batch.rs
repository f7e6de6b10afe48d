//! Several requests' signatures, checked [side by side](super::lanes). It only ever says yes: a request that it does
//! not prove is checked again alone, which also gives the reason.

use std::sync::Arc;

use rmq_wire::frame::SignedFields;
use subtle::ConstantTimeEq;

use super::lanes::{LANES, Lanes};
use super::signature::{MAC_BYTES, read_signature};
use super::{Authority, Caller, Gate, User};

#[derive(Default)]
pub(super) struct Batch {
    lanes: Lanes,
    /// Each request's user, if it is one that can be proved here, and its signature.
    claims: Vec<(Option<Arc<User>>, [u8; MAC_BYTES])>,
}

impl Authority {
    pub const BATCH_MAX: usize = LANES;

    /// Adds a request to the batch, unless that is full or the request is not an ordinary signed one. A node's is not,
    /// since its fields may name another caller.
    #[inline]
    pub fn gather(&self, gate: &Gate, fields: &mut SignedFields, body: &[u8]) -> bool {
        let name =
            fields.access_key().filter(|name| !self.is_node_name(name) && !self.accounts.has_whitelist());
        let Some((name, mac)) = name.zip(read_signature(fields)) else { return false };
        let (user, batch) = (self.user_at(gate, &name), &mut *self.batch.borrow_mut());
        let write = |text: &mut Vec<u8>| {
            let is_consistent = fields.write_values(text);
            text.extend_from_slice(body);
            is_consistent
        };
        let is_added = batch.lanes.add(user.as_ref().map_or(&self.decoy, |user| &user.key).pads, write);
        if is_added {
            batch.claims.push((user.filter(|user| !user.is_disabled), mac));
        }
        is_added
    }

    /// Empties the batch. `take` gets each request's caller in turn, if it is proved.
    #[inline]
    pub fn prove_gathered(&self, gate: &Gate, mut take: impl FnMut(Option<Caller>)) {
        let (Batch { lanes, claims }, address) = (&mut *self.batch.borrow_mut(), gate.address());
        for ((user, claimed), right) in claims.drain(..).zip(lanes.finish()) {
            let difference = claimed.iter().zip(right).fold(0, |all, (one, other)| all | (one ^ other));
            let is_right = bool::from(difference.ct_eq(&0));
            take(user.filter(|_| is_right).map(|user| Caller {
                user: Some(user),
                address,
                is_listed: false,
            }));
        }
    }
}
