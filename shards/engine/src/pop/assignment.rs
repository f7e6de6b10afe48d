//! Which queues a consumer that asks the broker should read. A client asks any broker of the topic, so
//! every broker must divide them exactly as RocketMQ does.

use std::collections::BTreeSet;

use rmq_wire::body::MessageRequestMode;
use serde::{Deserialize, Serialize};

/// How a group reads a topic. Stored as JSON: a field that is added needs a default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestMode {
    pub mode: MessageRequestMode,
    /// With POP, a consumer also reads the queues of this many others. 0 means that all read all.
    pub shared_with: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    /// Each member gets one run of queues.
    Runs,
    /// The queues are dealt in turn.
    Circle,
}

impl Strategy {
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "AVG" => Some(Self::Runs),
            "AVG_BY_CIRCLE" => Some(Self::Circle),
            _ => None,
        }
    }

    fn places(self, member: usize, members: usize, queues: usize) -> impl Iterator<Item = usize> {
        let run_start = |member: usize| member * (queues / members) + member.min(queues % members);
        match self {
            Self::Runs => (run_start(member)..run_start(member + 1)).step_by(1),
            Self::Circle => (member..queues).step_by(members),
        }
    }
}

impl RequestMode {
    /// Whether each of so many members pops from all queues, so that there is nothing to divide.
    pub fn shares_everything(self, members: usize) -> bool {
        self.mode == MessageRequestMode::Pop
            && (self.shared_with == 0 || self.shared_with as usize + 1 >= members)
    }

    /// A member's places among the sorted queues, given its own among the sorted members.
    pub fn divide(self, strategy: Strategy, member: usize, members: usize, queues: usize) -> BTreeSet<usize> {
        let others = match self.mode {
            MessageRequestMode::Pull => 0,
            MessageRequestMode::Pop if members <= queues => members.min(self.shared_with as usize),
            MessageRequestMode::Pop => return member.checked_rem(queues).into_iter().collect(),
        };
        (member..=member + others)
            .flat_map(|owner| strategy.places(owner % members, members, queues))
            .collect()
    }
}

#[test]
fn queues_are_divided_as_rocketmq_divides_them() {
    let shares = |mode, shared_with, strategy, members, queues| -> Vec<Vec<usize>> {
        let mode = RequestMode { mode, shared_with };
        (0..members).map(|member| Vec::from_iter(mode.divide(strategy, member, members, queues))).collect()
    };
    let (pull, pop) = (MessageRequestMode::Pull, MessageRequestMode::Pop);
    assert_eq!(shares(pull, 0, Strategy::Runs, 3, 8), [&[0, 1, 2][..], &[3, 4, 5], &[6, 7]]);
    assert_eq!(shares(pull, 5, Strategy::Circle, 3, 7), [&[0, 3, 6][..], &[1, 4], &[2, 5]]);
    assert_eq!(shares(pull, 0, Strategy::Runs, 3, 2), [&[0][..], &[1], &[]]);
    assert_eq!(shares(pop, 1, Strategy::Runs, 3, 4), [&[0, 1, 2][..], &[2, 3], &[0, 1, 3]]);
    assert_eq!(shares(pop, 1, Strategy::Runs, 3, 2), [[0], [1], [0]]);
    assert!(shares(pop, 1, Strategy::Runs, 3, 0).iter().all(Vec::is_empty));

    let everything = |mode, shared_with| RequestMode { mode, shared_with }.shares_everything(3);
    assert_eq!([0, 1, 2].map(|shared_with| everything(pop, shared_with)), [true, false, true]);
    assert!(!everything(pull, 0));
}
