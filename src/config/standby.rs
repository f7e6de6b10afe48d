//! The keys of slave reads, and of a slave that acts as its master.

use rmq_broker::StandbySettings;

use super::machine::Machine;
use super::retention::clamped;
use super::settings::Settings;
use super::{Mode, NameServer};

pub fn resolve(
    settings: &mut Settings,
    mode: &Mode,
    name_server: &NameServer,
    machine: &Machine,
) -> StandbySettings {
    let name_servers = match name_server {
        NameServer::External { addresses, .. } => addresses.clone(),
        NameServer::Embedded { .. } => Vec::new(),
    };
    let percent = clamped(settings, "accessMessageInMemoryMaxRatio", 0..=100).cast_unsigned();
    let is_elected = matches!(mode, Mode::Elected(_));
    // An elected group gets a real master instead, and the embedded name server knows no slave.
    let acting_master = settings.bool("enableSlaveActingMaster") && !is_elected && !name_servers.is_empty();
    StandbySettings {
        broker_id: settings.integer::<i64>("brokerId").max(0).cast_unsigned(),
        is_elected,
        slow_reader_bytes: settings.bool("slaveReadEnable").then_some(machine.memory_bytes / 100 * percent),
        acting_master,
        remote_escape: settings.bool("enableRemoteEscape"),
        pre_online: acting_master && !settings.bool("skipPreOnline"),
        name_servers,
    }
}
