use Measure::*;
use rmq_wire::body::SubjectKind::{self, *};

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const SENDER: Tenant = Tenant { user: Some("u"), topic: "t", group: None };
const READER: Tenant = Tenant { group: Some("g"), ..SENDER };
const ONE: Usage = Usage { messages: 1, bytes: 100 };

fn quota(kind: SubjectKind, measure: Measure, limit: u64) -> Quota {
    Quota {
        subject: QuotaSubject { kind, name: ["u", "t", "g"][kind as usize].into() },
        limits: [(measure, limit)].into(),
    }
}

/// How many sends get through in ten seconds, from clients that each wait for their last reply, and how many are refused.
fn closed_loop(quotas: &[Quota], client_count: usize) -> (u64, u64) {
    let (start, seats) = (Instant::now(), Seats::default());
    let meters = Meters::new(quotas.to_vec(), start);
    let (account, mut clients, mut counts) = (meters.of(SENDER).unwrap(), vec![start; client_count], (0, 0));
    while let Some(now) = clients.iter_mut().min().filter(|now| **now < start + 10 * SECOND) {
        match account.admit(Some(&seats), SECOND, *now) {
            Ok(pace) => {
                account.charge(ONE, *now);
                *now += pace.delay + Duration::from_micros(50);
                counts.0 += 1;
            }
            Err(_) => (*now, counts.1) = (*now + SECOND / 2, counts.1 + 1),
        }
    }
    counts
}

#[test]
fn clients_that_wait_for_replies_get_the_tightest_rate_and_a_burst() {
    for (quotas, client_count) in [
        (&[quota(User, SendMessages, 100)][..], 1),
        (&[quota(Topic, SendBytes, 10_000)], 8),
        (&[quota(User, SendMessages, 500), quota(Topic, SendMessages, 100)], 8),
    ] {
        let (sent, refused) = closed_loop(quotas, client_count);
        assert!((1100..=1102 + client_count as u64).contains(&sent) && refused == 0, "{sent}, {refused}");
    }
}

#[test]
fn a_flood_is_refused_and_still_gets_its_rate() {
    let (sent, refused) = closed_loop(&[quota(User, SendMessages, 100)], 300);
    assert!((1100..=1201).contains(&sent) && refused > 0, "{sent}, {refused}");
}

#[test]
fn a_message_above_the_rate_passes_and_is_paid_for_later() {
    let (start, seats) = (Instant::now(), Seats::default());
    let meters = Meters::new([quota(Group, ConsumeBytes, 10), quota(Topic, ConsumeMessages, 7)], start);
    let (reader, later) = (meters.of(READER).unwrap(), start + 3600 * SECOND);
    assert_eq!(reader.admit(Some(&seats), SECOND, later), Ok(Pace { delay: Duration::ZERO, count_max: 7 }));
    reader.charge(ONE, later);
    assert_eq!(reader.admit(Some(&seats), 9 * SECOND, later).unwrap().delay, 9 * SECOND);
    assert_eq!(
        reader.admit(Some(&seats), SECOND, later + 7 * SECOND).unwrap_err().to_string(),
        "the group g is over its quota of consume-bytes=10; slow down, or raise it"
    );
    assert_eq!(meters.of(SENDER).unwrap().admit(Some(&seats), SECOND, later), Ok(Pace::FREE));
    assert!(meters.of(Tenant { topic: "g", group: Some("t"), ..READER }).is_none());
    let counts = meters.list().into_iter().map(|used| (used.slowed, used.refused));
    assert_eq!(Vec::from_iter(counts), [(0, 0), (1, 1)]);
}

#[test]
fn threads_share_one_rate() {
    let now = Instant::now();
    let meters = Meters::new([quota(Topic, SendMessages, 1000)], now);
    let charge = || (0..10_000).for_each(|_| meters.of(SENDER).unwrap().charge(ONE, now));
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(charge))));
    let pace = meters.of(SENDER).unwrap().admit(Some(&Seats::default()), Duration::MAX, now);
    assert_eq!(pace.unwrap().delay, 39 * SECOND);
}

#[test]
fn a_connection_has_all_its_places_or_none_until_it_ends() {
    let now = Instant::now();
    let meters = Meters::new([quota(User, Connections, 2), quota(Group, Connections, 1)], now);
    let admit = |tenant, seats: &Seats| meters.of(tenant).unwrap().admit(Some(seats), SECOND, now).is_ok();
    let [first, second, third] = <[Seats; 3]>::default();
    assert!(admit(READER, &first) && admit(READER, &first));
    assert!(!admit(READER, &second));
    assert!(admit(SENDER, &third) && !admit(SENDER, &second));
    drop(first);
    assert!(admit(READER, &second));
}

#[test]
fn a_revision_keeps_the_debts_of_rates_that_stay_and_never_goes_back() {
    let (quotas, seats, now) = (Quotas::default(), Seats::default(), Instant::now());
    let at = |revision, list: &[Quota]| Arc::clone(&quotas.at(revision, || list.iter().cloned()));
    let delay = |meters: Arc<Meters>| {
        meters.of(SENDER).unwrap().admit(Some(&seats), Duration::MAX, now).unwrap().delay
    };
    let slow = quota(User, SendBytes, 10);
    at(1, std::slice::from_ref(&slow)).of(SENDER).unwrap().charge(ONE, now);
    assert_eq!(delay(at(2, &[slow, quota(Topic, Connections, 1)])), 9 * SECOND);
    assert_eq!(delay(at(1, &[])), 9 * SECOND);
    assert_eq!(delay(at(3, &[quota(User, SendBytes, 20), quota(Topic, Connections, 1)])), Duration::ZERO);
    assert_eq!(at(3, &[]).list()[1].connections, 1);
}
