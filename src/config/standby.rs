//! The keys of a slave that acts as its master.

use rmq_broker::StandbySettings;

use super::settings::Settings;
use super::{Mode, NameServer};

pub fn resolve(settings: &mut Settings, mode: &Mode, name_server: &NameServer) -> StandbySettings {
    let name_servers = match name_server {
        NameServer::External { addresses, .. } => addresses.clone(),
        NameServer::Embedded { .. } => Vec::new(),
    };
    let is_elected = matches!(mode, Mode::Elected(_));
    // An elected group gets a real master instead, and the embedded name server knows no slave.
    let acting_master = settings.bool("enableSlaveActingMaster") && !is_elected && !name_servers.is_empty();
    StandbySettings {
        broker_id: settings.integer::<i64>("brokerId").max(0).cast_unsigned(),
        is_elected,
        acting_master,
        remote_escape: settings.bool("enableRemoteEscape"),
        pre_online: acting_master && !settings.bool("skipPreOnline"),
        name_servers,
    }
}
