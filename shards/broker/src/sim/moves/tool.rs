//! `mqadmin`'s steps, with its habit of writing stale lists, and a death between any two of them.

use std::rc::Rc;

use rmq_engine::catalog::Mapping;
use rmq_wire::body::{MappingDetail, MappingItem, TopicConfig};

use super::QUEUE_COUNT;
use super::clients::GROUPS;
use super::cluster::{Cluster, Failure, NAMES, TOPIC};
use crate::{Inquiry, Part, Peers};

/// One broker's count of physical queues, and its mapping.
type Config = (u32, MappingDetail);

fn add_item(configs: &mut [Config], to: usize, generation: u32, logic_offset: i64) -> MappingItem {
    configs[to].0 += 1;
    MappingItem {
        bname: NAMES[to].into(),
        generation,
        logic_offset,
        queue_id: configs[to].0 - 1,
        start_offset: 0,
    }
}

fn index_of(name: &str) -> usize {
    NAMES.iter().position(|it| *it == name).expect("a broker's name")
}

fn leader_of(configs: &[Config], id: u32) -> impl Iterator<Item = (usize, &Vec<MappingItem>)> {
    let lists =
        configs.iter().enumerate().filter_map(move |(at, it)| Some((at, it.1.hosted_queues.get(&id)?)));
    lists.filter(|(at, items)| items[items.len() - 1].bname == NAMES[*at])
}

impl Cluster {
    pub async fn create(self: &Rc<Self>) {
        let empty = |name: &str| {
            let (bname, topic) = (name.into(), TOPIC.into());
            (0, MappingDetail { bname, topic, total_queues: QUEUE_COUNT, ..MappingDetail::default() })
        };
        let mut configs = NAMES.map(empty);
        for id in 0..QUEUE_COUNT {
            let to = self.world.below(2);
            let item = add_item(&mut configs, to, 0, 0);
            configs[to].1.hosted_queues.insert(id, vec![item]);
        }
        for config in &configs {
            self.until(async || self.put(config).await).await;
            for group in GROUPS {
                self.on(&config.1.bname, async |core, _| core.ensure_group(group).await)
                    .await
                    .expect("no fault yet");
            }
        }
    }

    async fn put(self: &Rc<Self>, (queue_count, detail): &Config) -> Option<()> {
        let (config, told) = (TopicConfig::new(TOPIC, *queue_count), detail.clone());
        self.world.trace(format_args!("PUT {detail:?}"));
        match self.on(&detail.bname, async |core, _| core.put_static_topic(config, told, false).await).await {
            Err(Failure::Refused(error)) => panic!("unprovoked: {error}"),
            outcome => outcome.ok(),
        }
    }

    /// Waits until the tool would accept them: one epoch, and for each queue one leader, which knows its start.
    pub async fn settled_mappings(self: &Rc<Self>) -> Vec<Config> {
        let read = async || {
            let mut configs = Vec::new();
            for name in NAMES {
                let queue_count =
                    self.on(name, async |core, _| core.topic_config(TOPIC)).await.ok()?.write_queue_nums;
                configs.push((queue_count, self.mapping(name, TOPIC).await.ok()?));
            }
            let is_led = |id| matches!(Vec::from_iter(leader_of(&configs, id))[..], [(_, items)] if items.iter().all(|it| it.start().is_some()));
            let is_settled =
                configs.iter().all(|it| it.1.epoch == configs[0].1.epoch) && (0..QUEUE_COUNT).all(is_led);
            is_settled.then_some(configs)
        };
        self.until(read).await
    }

    pub async fn remap(self: &Rc<Self>) {
        let mut configs = self.settled_mappings().await;
        let (mut ins, mut outs) = (Vec::new(), Vec::new());
        for id in 0..QUEUE_COUNT {
            let (from, items) = leader_of(&configs, id).next().expect("a leader");
            let (mut items, to) = (items.clone(), self.world.below(NAMES.len()));
            // No broker both gains and loses queues.
            if from != to && !ins.contains(&from) && !outs.contains(&to) {
                items.push(add_item(&mut configs, to, items[items.len() - 1].generation + 1, -1));
                [from, to]
                    .into_iter()
                    .for_each(|at| _ = configs[at].1.hosted_queues.insert(id, items.clone()));
                ins.push(to);
                outs.push(from);
            }
        }
        configs.iter_mut().for_each(|config| config.1.epoch += 1000);
        let outcome = self.take_steps(configs, &ins, &outs).await;
        self.world.count(if outcome.is_some() { "moves finished" } else { "moves abandoned" });
    }

    async fn take_steps(
        self: &Rc<Self>,
        mut configs: Vec<Config>,
        ins: &[usize],
        outs: &[usize],
    ) -> Option<()> {
        let put = async |config: &Config| if self.world.one_in(12) { None } else { self.put(config).await };
        for &at in ins.iter().chain(outs) {
            put(&configs[at]).await?;
        }
        for &at in outs {
            for (id, mut items) in configs[at].1.hosted_queues.clone() {
                let [.., old, new] = &mut items[..] else { continue };
                if new.start().is_none() {
                    let end = self.ask(part(old), Inquiry::MaxOffset).await.ok()??;
                    self.ledger.borrow_mut().ends.push((old.clone(), end));
                    new.logic_offset = Mapping::start_after(old.logic_offset as u64 + end) as i64;
                    configs[index_of(&new.bname)].1.hosted_queues.insert(id, items.clone());
                }
            }
        }
        for (_, config) in configs.iter().enumerate().filter(|(at, _)| !outs.contains(at)) {
            put(config).await?;
        }
        Some(())
    }

    pub async fn check_fences(self: &Rc<Self>) {
        let ends = self.ledger.borrow().ends.clone();
        for (item, end) in ends {
            let now = self.ask(part(&item), Inquiry::MaxOffset).await;
            assert_eq!(now, Ok(Some(end)), "{item:?} has grown past the end that the tool read");
        }
    }
}

fn part(item: &MappingItem) -> Part<'_> {
    Part { broker: &item.bname, topic: TOPIC, queue_id: item.queue_id }
}
