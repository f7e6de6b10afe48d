//! A shard's state records, each a part. The last is also read as a follower's parcel, with its checksum set right.

use std::borrow::Cow;
use std::sync::Arc;

use rmq_engine::mqtt::letter::Letter;
use rmq_engine::mqtt::session::{Session, SessionChange, Subscription, Will};
use rmq_engine::mqtt::state::{MqttRecord, Retained};
use rmq_engine::mqtt::window::{Ack, Flight, Source};
use rmq_engine::pop::{Lease, PopChange, Stretch};
use rmq_engine::shard_state::{GroupQueue, ShardRecord, ShardState};
use rmq_engine::standby::{Basis, Ended, Item, Parcel};
use rmq_engine::waits::{Half, TimerId, WaitRecord};

use crate::input::{address, join, parts};

const KEY: GroupQueue = GroupQueue { group: 1, topic: 2, queue: 3 };
const PARCEL_HEADER_BYTES: usize = 9;

pub fn play(input: &[u8]) -> bool {
    let mut state = ShardState::default();
    let refused = parts(input).filter(|record| state.apply(record).is_err()).count();
    let last = parts(input).last().unwrap_or_default();
    let header = [last.len() as u32, crc32fast::hash(last)].map(u32::to_le_bytes);
    let parcel = Parcel::unpack(&mut &[&[1], header.as_flattened(), last].concat()[..]);
    for item in parcel.iter().flat_map(|parcel| &parcel.items) {
        if let Item::Progress { key, stretch } = item {
            state.join(*key, stretch).iter().for_each(|record| state.apply(&record.encode()).unwrap());
        }
    }
    let mut restored = ShardState::default();
    state.records().for_each(|record| restored.apply(&record.encode()).unwrap());
    assert_eq!(restored.mqtt.session_totals(), state.mqtt.session_totals());
    assert_eq!(restored.leases.weight(), state.leases.weight());
    assert_eq!(restored.records().count(), state.records().count());
    refused <= usize::from(parcel.is_ok())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (key, now_ms) = (KEY, 1_700_000_000_000);
    let lease = Lease {
        first_popped_at_ms: now_ms,
        popped_at_ms: now_ms,
        hidden_until_ms: now_ms,
        failures: 1,
        excused: false,
    };
    let changes = [
        PopChange::Leased {
            cursor: 9,
            offsets: vec![5, 6, 8],
            popped_at_ms: now_ms,
            hidden_until_ms: 1,
            attempt: "a",
        },
        PopChange::Done { offsets: vec![6] },
        PopChange::Hidden { offset: 8, until_ms: now_ms, excused: true },
        PopChange::Kept { cursor: 12, attempt: "", attempt_began_ms: 0, leases: vec![(11, lease)] },
    ];
    let groups = [
        ShardRecord::Offset { key, offset: 6 },
        ShardRecord::Lock { key, owner: "me" },
        ShardRecord::Unlock { key },
        ShardRecord::Forget { topics: vec![7], groups: vec![8] },
        ShardRecord::Reset { key: GroupQueue { queue: 0, ..key }, offset: 2 },
        ShardRecord::ForgetQueues { keys: vec![GroupQueue { queue: 1, ..key }] },
    ];
    let timer = TimerId { due_ms: now_ms, position: 4144, topic: 2 };
    let half = Half { topic: 2, length: 200, check_at_ms: now_ms, check_count: 1, is_abandoned: false };
    let waits = [
        WaitRecord::Half { position: 1, half },
        WaitRecord::Closed { position: 2 },
        WaitRecord::Fired(timer),
        WaitRecord::Postponed { timer, length: 200 },
        WaitRecord::Escaped(timer),
        WaitRecord::Emptied { before_bucket: 5 },
    ];
    let letter = Letter { topic: "a/b".into(), body: b"body".into(), ..Letter::default() };
    let will = Some(Arc::new(Will { letter: letter.clone(), delay_seconds: 5, born_host: address() }));
    let subscription =
        Subscription { filter: "a/+".into(), options: Default::default(), cursor: Default::default() };
    let flights = vec![Flight { id: 1, awaits: Ack::Taken, subscription: 1, source: Source::Queued(3) }];
    let changed = |change| MqttRecord::Changed { client: "c", change };
    let mqtt = [
        MqttRecord::Opened { client: "c", session: Cow::Owned(Session { will, ..Session::default() }) },
        changed(SessionChange::Subscribed(vec![(1, subscription)])),
        changed(SessionChange::Progress { cursors: vec![(1, Default::default())], flights }),
        changed(SessionChange::Unsubscribed(vec![1])),
        changed(SessionChange::Left { at_ms: now_ms, expiry_seconds: 60, keeps_will: true }),
        MqttRecord::Retained(Arc::new(Retained { letter, topic_id: 2, stored_at_ms: now_ms })),
        MqttRecord::Received { session: 1, ids: vec![7] },
        MqttRecord::Share { name: "s", floor: Some(1) },
    ];
    let items = [
        Item::Progress { key, stretch: Stretch { from: 0, to: 20, leases: vec![(8, lease), (15, lease)] } },
        Item::Lock { key, owner: Some("me".into()) },
        Item::Ended(Ended::Timer(timer)),
    ];
    let parcel = Parcel::pack(Basis { shard: 0, epoch_id: 1, end: 4144 }, items).concat();
    let leases = changes.map(|change| ShardRecord::Pop { key, change }.encode());
    vec![
        join(leases.iter().cloned().chain(groups.map(|record| record.encode()))),
        join(leases.into_iter().chain([parcel[PARCEL_HEADER_BYTES..].into()])),
        join(waits.map(|record| ShardRecord::Wait(record).encode())),
        join(mqtt.map(|record| ShardRecord::Mqtt(record).encode())),
    ]
}
