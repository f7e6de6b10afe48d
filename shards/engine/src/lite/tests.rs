use std::collections::BTreeSet;
use std::time::Instant;

use proptest::prelude::*;
use rmq_wire::lite::Action;

use super::*;
use crate::catalog::LiteRules;

const AUDIENCE: Audience = Audience { group: 1, topic: 2 };
const QUOTA: usize = 4;
const COUNT_MAX: usize = 7;

type Pairs = BTreeSet<(Arc<str>, Arc<str>)>;

fn pairs(roll: &Roll) -> Pairs {
    let of_members = roll.members_of(AUDIENCE).flat_map(|(who, member)| {
        assert!((1..=QUOTA).contains(&member.names.len()));
        member.names.iter().map(|name| (who.client_id.clone(), name.clone()))
    });
    let of_names = roll.names_of(AUDIENCE).flat_map(|(name, _)| {
        roll.holders(AUDIENCE, name).iter().map(|client_id| (client_id.clone(), name.clone()))
    });
    let pairs = Pairs::from_iter(of_members);
    assert_eq!((&pairs, pairs.len()), (&of_names.collect(), roll.count()));
    pairs
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(10), ..Default::default() })]

    /// The shards know only the edits.
    #[test]
    fn the_edits_tell_all_that_changes_and_no_limit_is_passed(
        is_exclusive: bool,
        steps in prop::collection::vec(("[a-c]", 0..6usize, prop::collection::vec("[p-z]", 0..6)), 0..40),
    ) {
        let rules = LiteRules {
            parent: "parent".into(),
            is_exclusive,
            is_wildcard: false,
            quota: QUOTA,
            resets_on_takeover: false,
            resets_on_unsubscribe: false,
        };
        let (mut roll, mut told) = (Roll::default(), Pairs::new());
        for (client_id, action, names) in steps {
            use Action::*;
            let who = Subscriber { audience: AUDIENCE, client_id: client_id.into() };
            let action = [Add, Add, Remove, Replace, Replace, Clear][action];
            let names = BTreeSet::from_iter(names.into_iter().map(Arc::from));
            if let Ok(edits) = roll.sync(&who, (action, &names), (&rules, COUNT_MAX), Instant::now()) {
                let own = |name: &Arc<str>| (who.client_id.clone(), name.clone());
                for gone in edits.removed.iter().map(own).chain(edits.ousted) {
                    prop_assert!(told.remove(&gone));
                }
                told.extend(edits.added.iter().map(own));
                let held = roll.member(&who).map(|member| member.names.clone()).unwrap_or_default();
                prop_assert!(is_exclusive || edits.denied.is_empty());
                let is_as_asked = match action {
                    Add => names.is_subset(&held),
                    Remove => names.is_disjoint(&held),
                    Replace => &names - &BTreeSet::from_iter(edits.denied) == held,
                    Clear => held.is_empty(),
                };
                prop_assert!(is_as_asked);
            }
            prop_assert_eq!(&pairs(&roll), &told);
            prop_assert!(roll.count() <= COUNT_MAX);
            prop_assert!(!is_exclusive || roll.names_of(AUDIENCE).all(|(_, count)| count == 1));
        }
    }
}

#[test]
fn a_round_visits_only_what_was_stirred_or_is_due_and_each_once() {
    let mut agenda = Agenda::default();
    for key in 0..10_000 {
        agenda.add(key, "name".into());
        agenda.put_off(key, (key == 5).then_some(100));
    }
    [9, 3, 9, 20_000].into_iter().for_each(|key| agenda.stir(key));
    let visit = |agenda: &mut Agenda<u32>, now_ms| {
        let round = agenda.begin_round(now_ms);
        Vec::from_iter(std::iter::from_fn(|| {
            agenda.next(round).map(|it| it.0).inspect(|&key| agenda.put_last(key))
        }))
    };
    assert_eq!(visit(&mut agenda, 99), [9, 3]);
    assert_eq!(visit(&mut agenda, 100), [9, 3, 5]);
    agenda.put_first(7);
    agenda.remove(3);
    assert_eq!(visit(&mut agenda, 100), [7, 9, 5]);
}
