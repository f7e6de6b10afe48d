//! What the name servers say of this broker's group.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use rmq_wire::body::MASTER_ID;
use tokio::sync::watch;

/// Broker id to `host:port`, as registered: an acting master keeps its own id.
pub type Members = BTreeMap<i64, String>;

/// Kept up only for a broker that [has peers](crate::routes::Identity::has_peers).
#[derive(Clone)]
pub struct Group {
    /// Where the master serves its followers. It stays when the master goes. A master is not told it.
    pub master_ha_address: watch::Receiver<Option<String>>,
    /// `None` while no name server answers. If any name server has a master, this has one. A name server
    /// that has just started has none until the master has registered again.
    pub members: watch::Receiver<Option<Members>>,
    doubts: watch::Sender<()>,
}

impl Group {
    /// Has everything asked again at once, as when the master cannot be reached. It costs a registration.
    pub fn ask_again(&self) {
        self.doubts.send_replace(());
    }
}

/// One name server's part in a [`Group`].
pub struct Witness {
    index: usize,
    shared: Arc<Shared>,
    pub doubts: watch::Receiver<()>,
}

#[derive(Clone)]
pub struct View {
    pub members: Members,
    pub master_ha_address: Option<String>,
}

struct Shared {
    views: Mutex<Vec<Option<View>>>,
    master_ha_address: watch::Sender<Option<String>>,
    members: watch::Sender<Option<Members>>,
}

pub fn witnessed_by(count: usize) -> (Group, impl Iterator<Item = Witness>) {
    let shared = Arc::new(Shared {
        views: Mutex::new(vec![None; count]),
        master_ha_address: watch::Sender::new(None),
        members: watch::Sender::new(None),
    });
    let (doubt, doubts) = watch::channel(());
    let group = Group {
        master_ha_address: shared.master_ha_address.subscribe(),
        members: shared.members.subscribe(),
        doubts: doubt,
    };
    (group, (0..count).map(move |index| Witness { index, shared: shared.clone(), doubts: doubts.clone() }))
}

impl Witness {
    /// Name servers that disagree are believed in their configured order, so the outcome does not flap.
    pub fn report(&self, view: Option<View>) {
        let mut views = self.shared.views.lock().unwrap_or_else(PoisonError::into_inner);
        views[self.index] = view;
        let known = || views.iter().flatten();
        let best = known().find(|view| view.members.contains_key(&MASTER_ID)).or_else(|| known().next());
        publish(&self.shared.members, best.map(|view| view.members.clone()));
        if let Some(address) = known().find_map(|view| view.master_ha_address.clone()) {
            publish(&self.shared.master_ha_address, Some(address));
        }
    }
}

fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    if *channel.borrow() != value {
        channel.send_replace(value);
    }
}
