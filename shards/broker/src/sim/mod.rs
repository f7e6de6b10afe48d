//! A deterministic simulation of a whole broker: its cores, shards and catalog, on disks that crash, fail and fill
//! up, under a wall clock that steps. Clients use [`crate::Core`], and a model that knows only what they saw judges
//! each answer. One seed decides everything. See `docs/testing.md`.

mod audit;
mod claim;
pub(crate) mod clock;
mod group;
mod leases;
mod letter;
mod light;
mod light_losses;
mod lite;
mod model;
mod moves;
mod mqtt;
mod poppers;
mod process;
mod producers;
mod readers;
mod regressions;
mod run;
mod scenario;
mod tests;
mod verdicts;

use std::cell::Cell;

use rmq_engine::pop::PopChange;
use rmq_engine::shard_state::ShardRecord;
use rmq_engine::waits::WaitRecord;
use rmq_sim::seeds::Simulation;

/// A mistake that a test can switch on in the broker, to show that the simulation notices it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bug {
    /// An ack is answered before it commits.
    AnswerAckEarly,
    /// A verdict is answered before it commits.
    AnswerVerdictEarly,
    /// A rollback changes the state, and is not logged.
    SkipRollbackRecord,
    /// A verdict does not look again after it has read its message.
    MissRivalVerdict,
    /// Timers fire a millisecond early.
    FireEarly,
    /// A load takes in timers that have fired.
    ReloadFired,
    /// The current bucket is released with the past ones.
    ReleaseEarly,
    /// A snapshot leaves out the recalls.
    ForgetRecalls,
    /// A snapshot keeps a queue's cursor, and loses its leases.
    LoseLeases,
    /// An ordered receive is answered before its lease commits.
    AnswerOrderedEarly,
    /// A send-back is answered although its copy was refused.
    DropRetry,
    /// A send is answered before its light queues have it.
    AnswerBeforePointers,
    /// A shard logs the pointers again that a start repeats.
    RepeatPointers,
    /// A shard passes over new messages that have the positions of lost ones.
    TrustLostPositions,
    /// A read follows the pointer of a lost message to the one that has its place.
    FollowStalePointer,
    /// A debt to light queues is released before their pointers are synced.
    ReleaseBeforeSync,
    /// A shard appends sends that were checked before their logical queue moved.
    SkipFence,
    /// A fenced queue's end is told while a send to it is still uncommitted.
    ReadFenceEarly,
    /// A timer fires into a fenced queue.
    ReleasePastFence,
    /// Subscribers are told of a lite topic's message before it commits, and not again.
    AnnounceLiteEarly,
    /// A new master serves before its followers have its inherited tail.
    ServeInheritedTail,
    /// A shard's frames do not name the catalog that they depend on.
    IgnoreCatalogGate,
    /// An MQTT message leaves at QoS 2 before its packet id is logged.
    SendUnloggedId,
    /// An MQTT message is stored without its packet id.
    SkipReceipt,
    /// A core matches no MQTT filter until its first client has come, so what a start dispatches misses them.
    DispatchBeforeFilters,

    // The rest are made by a simulated node's supervisor or disk, on the product's behalf.
    /// A follower acknowledges what it has not synced.
    AcknowledgeBeforeSync,
    /// A new master does not wait for the set that it was elected with.
    CommitWithoutSet,
    /// A laggard is no longer waited for, before its removal is decided.
    ShrinkEarly,
    /// A follower is proposed before it is complete.
    ProposeEarly,
    /// A follower does not cut its divergent tail.
    SkipCut,
    /// A member that has restarted follows an earlier term.
    ForgetTerm,
    /// A wiped disk is the same member as before.
    KeepIdentity,
    /// A copy that may have lost unsynced writes is the same member as before.
    KeepGeneration,
}

thread_local! {
    static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) };
}

impl Bug {
    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }
}

/// The first seed that fails with the bug must pass without it. Gives the broken promise.
fn hunt(simulation: &Simulation, seed_count: u64, bug: Bug) -> String {
    PLANTED.set(Some(bug));
    let caught = (0..seed_count).find_map(|seed| Some((seed, simulation.attempt(seed, false).err()?)));
    PLANTED.set(None);
    let (seed, failure) = caught.unwrap_or_else(|| panic!("no seed caught {bug:?}"));
    println!("seed {seed} caught {bug:?}: {failure}");
    assert_eq!(simulation.attempt(seed, false).err(), None, "seed {seed} fails without the bug too");
    failure
}

/// What a planted bug leaves of a snapshot's record.
pub(crate) fn spoil_snapshot(record: ShardRecord) -> Option<ShardRecord> {
    match record {
        ShardRecord::Wait(WaitRecord::Recalled(_)) if Bug::ForgetRecalls.is_planted() => None,
        ShardRecord::Pop { key, change: PopChange::Kept { cursor, .. } } if Bug::LoseLeases.is_planted() => {
            Some(ShardRecord::Offset { key, offset: cursor })
        }
        record => Some(record),
    }
}

fn send_request(topic: &str, queue_id: i32) -> crate::SendRequest<'_> {
    crate::SendRequest {
        topic,
        queue_id,
        sys_flag: 0,
        born_at_ms: 0,
        born_host: ([127, 0, 0, 1], 1).into(),
        reconsume_times: 0,
        add_unique_key: false,
        delivery: crate::Delivery::AsAsked,
    }
}
