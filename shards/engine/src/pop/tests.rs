use super::*;
use crate::shard_state::{GroupQueue, ShardRecord, ShardState};

const KEY: GroupQueue = GroupQueue { group: 1, topic: 2, queue: 3 };
const ASK: Ask = Ask { now_ms: 1000, count_max: 32, ordered: false, attempt: "", leases_max: 1 << 17 };
const LATER: Ask = Ask { now_ms: 2000, ..ASK };

fn apply(state: &mut ShardState, record: ShardRecord) {
    state.apply(&record.encode()).unwrap();
}

/// With these offsets leased at [`ASK`]'s time, for 100 ms.
fn leased(offsets: &[u64]) -> ShardState {
    let mut state = ShardState::default();
    apply(&mut state, ShardState::lease(KEY, ASK, 100, offsets.to_vec(), offsets.last().unwrap() + 1));
    state
}

#[test]
fn stored_records_keep_their_bytes() {
    let bytes = |change| ShardRecord::Pop { key: KEY, change }.encode();
    let after_key = |change| bytes(change).split_off(4);
    assert_eq!(bytes(PopChange::Done { offsets: vec![5, 300] }), [4, 1, 2, 3, 1, 2, 5, 0xAC, 2]);
    let leased =
        PopChange::Leased { cursor: 9, offsets: vec![7], popped_at_ms: 3, hidden_until_ms: 4, attempt: "a" };
    assert_eq!(after_key(leased), [0, 9, 1, 7, 6, 8, 1, b'a']);
    assert_eq!(after_key(PopChange::Hidden { offset: 7, until_ms: 4, excused: true }), [2, 7, 8, 1]);
    let lease =
        Lease { first_popped_at_ms: 1, popped_at_ms: 2, hidden_until_ms: 3, failures: 5, excused: true };
    let kept = PopChange::Kept { cursor: 9, attempt: "a", attempt_began_ms: 2, leases: vec![(7, lease)] };
    assert_eq!(after_key(kept), [3, 9, 1, b'a', 4, 1, 7, 2, 4, 6, 5, 1]);
}

#[test]
fn a_stuck_message_costs_one_lease_and_holds_up_no_other() {
    let mut state = leased(&[0]);
    for from in (1..1_000_000).step_by(1000) {
        assert_eq!(state.offer(KEY, 0..u64::MAX, ASK), Offer::New { from, count_max: 32 });
        apply(&mut state, ShardState::lease(KEY, ASK, 100, vec![from], from + 1000));
        apply(&mut state, ShardRecord::Pop { key: KEY, change: PopChange::Done { offsets: vec![from] } });
    }
    assert_eq!((state.offset(KEY), state.leases.weight()), (Some(0), 1 + leases::QUEUE_WEIGHT));
    apply(&mut state, ShardRecord::Pop { key: KEY, change: PopChange::Done { offsets: vec![0] } });
    assert_eq!(state.records().collect::<Vec<_>>(), [ShardRecord::Offset { key: KEY, offset: 1_000_001 }]);
}

#[test]
fn due_and_new_messages_take_turns() {
    let mut state = leased(&[0, 1]);
    let one = Ask { count_max: 1, ..LATER };
    assert_eq!(state.offer(KEY, 0..9, one), Offer::Again(vec![0]));
    apply(&mut state, ShardState::lease(KEY, one, 100, vec![0], 2));
    assert_eq!(state.offer(KEY, 0..2, one), Offer::Again(vec![1]));
    assert_eq!(state.offer(KEY, 0..9, one), Offer::New { from: 2, count_max: 1 });
    apply(&mut state, ShardState::lease(KEY, one, 100, vec![2], 3));
    assert_eq!(state.offer(KEY, 0..9, one), Offer::Again(vec![1]));
}

#[test]
fn distant_offsets_are_not_offered_together() {
    let state = leased(&[4, 5, 4 + OFFSET_SPAN_MAX]);
    for ordered in [false, true] {
        assert_eq!(state.offer(KEY, 0..0, Ask { ordered, ..LATER }), Offer::Again(vec![4, 5]));
    }
}

#[test]
fn groups_that_acknowledge_nothing_leave_room_for_others() {
    let mut state = ShardState::default();
    let ask = Ask { leases_max: 10_000, ..ASK };
    for group in 10..40 {
        let key = GroupQueue { group, ..KEY };
        while let Offer::New { from, count_max } = state.offer(key, 0..u64::MAX, ask) {
            let end = from + count_max as u64;
            apply(&mut state, ShardState::lease(key, ask, 100, (from..end).collect(), end));
        }
        assert!(state.pop_cursor(key) <= Some(10_000 / 16));
        assert!(matches!(state.offer(key, 0..u64::MAX, Ask { now_ms: 2000, ..ask }), Offer::Again(_)));
    }
    assert_eq!(state.offer(KEY, 0..100, ask), Offer::New { from: 0, count_max: 32 });
    assert!(state.records().all(|record| record.encode().len() <= 4096));
}

#[test]
fn a_step_back_of_the_offset_starts_afresh_and_old_receipts_are_stale() {
    let mut state = leased(&[5, 6]);
    apply(&mut state, ShardRecord::Offset { key: KEY, offset: 2 });
    assert_eq!(state.offer(KEY, 0..9, ASK), Offer::New { from: 2, count_max: 32 });
    let old = Receipt { offset: 5, popped_at_ms: ASK.now_ms, ordered: false };
    assert_eq!(state.judge_ack(KEY, old), AckVerdict::Stale);
    apply(&mut state, ShardState::lease(KEY, LATER, 100, vec![5], 6));
    assert_eq!(state.judge_ack(KEY, old), AckVerdict::Stale);
}

#[test]
fn a_receipt_renewed_while_the_clock_is_stepped_back_is_valid() {
    let state = leased(&[0]);
    let receipt = Receipt { offset: 0, popped_at_ms: ASK.now_ms, ordered: false };
    let (_, Renewal { popped_at_ms, .. }) = state.renew(KEY, receipt, 10, 50, false).unwrap();
    assert_eq!(state.judge_ack(KEY, Receipt { popped_at_ms, ..receipt }), AckVerdict::Accepted);
}

#[test]
fn leases_are_forgotten_with_their_topic_or_group() {
    for (topic, group) in [(KEY.topic, 0), (0, KEY.group)] {
        let mut state = leased(&[0, 1]);
        for record in state.obsolete(|id| id == topic, |id| id == group) {
            apply(&mut state, record);
        }
        assert_eq!((state.records().count(), state.leases.weight()), (0, 0));
    }
}
