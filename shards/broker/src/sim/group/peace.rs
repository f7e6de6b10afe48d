//! With all faults healed, the group must become whole, and give all that it ever promised.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;

use super::life::Life;
use super::{Group, files};

/// A healthy group gets anywhere within this.
const PATIENCE: Duration = Duration::from_secs(90);

impl Group {
    pub async fn make_peace(&self) {
        self.make_peace_after(Duration::ZERO).await;
    }

    /// `aftermath` is how long the faults that are under way may still last.
    pub async fn make_peace_after(&self, aftermath: Duration) {
        self.world.trace(format_args!("FAULT: no more"));
        self.network.end_faults();
        self.stop_clients();
        for life in self.nodes.iter().filter_map(|node| node.life()) {
            life.process.disks().for_each(|disk| disk.end_faults());
        }
        self.world.sleep(aftermath).await;
        self.until(async || self.compare_copies().await).await;
        let master = self.newest.borrow().clone().expect("a master");
        let audit = master.ask(async |process| {
            process.wind_down().await;
            process.set_up_in_time().await;
            process.check_offsets().await;
            process.audit_all().await;
        });
        drop(master);
        audit.await.expect("a healthy group changed its master");
        self.until(async || self.compare_copies().await).await;
    }

    pub fn stop_clients(&self) {
        self.is_at_peace.set(true);
        self.nodes.iter().filter_map(|node| node.life()).for_each(|life| life.process.winding_down.set(true));
    }

    pub async fn until(&self, check: impl AsyncFn() -> Result<(), String>) {
        let deadline = self.world.now() + PATIENCE;
        while let Err(complaint) = check().await {
            assert!(self.world.now() < deadline, "never healed: {complaint}; {}", self.controller.describe());
            self.pause(400).await;
        }
    }

    /// Every node's life, if all have opened and the master has all the others in sync.
    pub async fn settled_lives(&self) -> Result<Vec<Rc<Life>>, String> {
        let is_current =
            |life: &Rc<Life>| life.has_opened() && self.newest_term.get() == self.controller.term();
        let master = self.newest.borrow().clone().filter(is_current).ok_or("no master has opened")?;
        let status = master.ask(async |process| process.cores[0].replication().await);
        drop(master);
        let silence = async {
            self.world.sleep(Duration::from_secs(1)).await;
            None
        };
        let status = status.or(silence).await.ok_or("the master does not answer")?;
        let life_of = |node: &super::Node| {
            let life = node.life().filter(|life| life.has_opened());
            let life = life.ok_or(format!("n{} has not opened", node.host))?;
            let follower = status.followers.iter().find(|follower| follower.member == node.member());
            let is_in_sync =
                follower.is_some_and(|it| it.is_in_sync || self.shape.mode == super::Mode::Alone);
            if is_in_sync || self.is_newest(&life) {
                Ok(life)
            } else {
                Err(format!("n{} is not in sync", node.host))
            }
        };
        self.nodes.iter().map(life_of).collect()
    }

    /// Every follower has its master's segments, no more and no fewer, with the same bytes unless they were rewritten.
    pub async fn compare_copies(&self) -> Result<(), String> {
        let lives = self.settled_lives().await?;
        let master = lives.iter().position(|life| self.is_newest(life)).ok_or("the master is gone")?;
        let ends = log_ends(&lives[master]);
        for (index, (node, life)) in self.nodes.iter().zip(&lives).enumerate().filter(|it| it.0 != master) {
            let complain = |complaint| Err(format!("n{}: {complaint}", self.nodes[index].host));
            if node.is_wounded() {
                return complain("it has not mended its segment".into());
            } else if log_ends(life) != ends {
                return complain(format!("its logs end at {:x?}, not {ends:x?}", log_ends(life)));
            }
            for ((ours, theirs), &(end, _)) in self.nodes[master].media.iter().zip(&node.media).zip(&ends) {
                files::difference(&self.world, &ours.borrow(), &theirs.borrow(), end)
                    .map_or(Ok(()), complain)?;
            }
        }
        Ok(())
    }
}

/// Where the catalog and each shard end, and how far they are committed.
fn log_ends(life: &Life) -> Vec<(u64, u64)> {
    let cores = &life.process.cores;
    let mut shards = Vec::from_iter(cores.iter().flat_map(|core| core.shards.get().expect("an open broker")));
    shards.sort_by_key(|shard| shard.log.0);
    let catalog = &cores[0].catalog_writer().store;
    let shards = shards.iter().map(|shard| (shard.store.appended(), shard.store.commit_point()));
    [(catalog.appended(), catalog.commit_point())].into_iter().chain(shards).collect()
}
