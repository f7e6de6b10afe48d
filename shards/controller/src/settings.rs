use std::io;
use std::path::PathBuf;

use rmq_engine::election::{MEMBERS_MAX, TEXT_BYTES_MAX};
use rmq_guard::Perimeter;

#[derive(Clone, Debug)]
pub struct ServerSettings {
    /// The Raft group's name.
    pub group: String,
    pub me: String,
    /// Each member's name and `host:port`, this one's too. The names are fixed for the life of `folder`.
    pub peers: Vec<(String, String)>,
    pub folder: PathBuf,
    pub perimeter: Perimeter,
    /// `enableElectUncleanMaster`.
    pub unclean_election: bool,
    /// `notifyBrokerRoleChanged`. Without it, brokers learn of an election at their next heartbeat.
    pub notifies_brokers: bool,
    pub keeper: Keeper,
    /// Further connections wait in the kernel's backlog. The default is ample for a DLedger group.
    pub connections_max: usize,
    /// The log is replaced by a snapshot after this many entries.
    pub entries_per_snapshot: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Settings(String),
    #[error("{path}: {source}; check the folder's permissions and its disk")]
    Io { path: PathBuf, source: io::Error },
    #[error("{path} is in use by another controller; give each a folder of its own")]
    InUse { path: PathBuf },
    #[error(
        "{path} is damaged at byte {position}, inside synced data. Check the disk, then remove the file: \
         this member will catch up from the others"
    )]
    Damaged { path: PathBuf, position: usize },
    #[error(
        "{path} has format {found}, and this version reads format {known}; run the version that wrote it"
    )]
    Format { path: PathBuf, found: u32, known: u32 },
    #[error(
        "{path} belongs to {found}, but the configuration says {configured}. Restore the configuration; \
         to change the members, stop them all and remove this file on each"
    )]
    OtherMember { path: PathBuf, found: String, configured: String },
    #[error("Raft cannot start: {0}")]
    Raft(String),
}

impl ServerSettings {
    pub fn new(
        group: impl Into<String>,
        me: impl Into<String>,
        peers: Vec<(String, String)>,
        folder: impl Into<PathBuf>,
    ) -> Self {
        Self {
            group: group.into(),
            me: me.into(),
            peers,
            folder: folder.into(),
            perimeter: Perimeter::default(),
            unclean_election: false,
            notifies_brokers: true,
            keeper: Keeper::default(),
            connections_max: 128,
            entries_per_snapshot: 1000,
        }
    }

    /// This member's `host:port`, or what is wrong with the settings.
    pub fn address(&self) -> Result<&str, String> {
        check_peers(&self.peers)?;
        if self.group.is_empty() || !is_plain(&self.group) {
            return Err(format!("{:?} is no name for a Raft group; use letters and digits", self.group));
        }
        let own = self.peers.iter().find(|(name, _)| *name == self.me);
        own.map(|(_, address)| address.as_str()).ok_or_else(|| {
            format!("this member's id, {:?}, is not among the peers; name one of them", self.me)
        })
    }
}

/// Reads `n0-host:40911;n1-host:40912`, the form of `dLegerPeers` and `controllerDLegerPeers`.
pub fn parse_peers(text: &str) -> Result<Vec<(String, String)>, String> {
    let peer = |item: &str| match item.split_once('-') {
        Some((name, address)) => Ok((name.to_owned(), address.to_owned())),
        None => Err(format!("{item:?} is not a peer; write each as n0-host:port, with ; between them")),
    };
    let items = text.split(';').map(str::trim).filter(|item| !item.is_empty());
    let peers = items.map(peer).collect::<Result<Vec<_>, _>>()?;
    check_peers(&peers).map(|()| peers)
}

fn check_peers(peers: &[(String, String)]) -> Result<(), String> {
    if !(1..=MEMBERS_MAX).contains(&peers.len()) {
        return Err(format!("there are {} peers; name 1 to {MEMBERS_MAX}, and best 3 or 5", peers.len()));
    }
    for (at, (name, address)) in peers.iter().enumerate() {
        let is_address =
            |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok_and(|it| it > 0);
        if name.is_empty()
            || !is_plain(name)
            || !is_plain(address)
            || !address.rsplit_once(':').is_some_and(is_address)
        {
            return Err(format!("peer {name:?} at {address:?} is malformed; write each as n0-host:port"));
        }
        if peers[..at].iter().any(|other| other.0 == *name || other.1 == *address) {
            return Err(format!("peer {name} at {address} repeats a name or an address; give each its own"));
        }
    }
    Ok(())
}

fn is_plain(text: &str) -> bool {
    text.len() <= TEXT_BYTES_MAX && !text.contains(|it: char| it.is_control() || it.is_whitespace())
}

type Keep = dyn Fn(&[u8]) -> Result<(), String> + Send + Sync;

/// Stores an operator's changes, given as a properties file, for the next start. It may block.
/// Without one, they last until then.
#[derive(Clone, Default)]
pub struct Keeper(pub Option<std::sync::Arc<Keep>>);

impl std::fmt::Debug for Keeper {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_tuple("Keeper").field(&self.0.is_some()).finish()
    }
}
