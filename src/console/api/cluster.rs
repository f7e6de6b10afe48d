//! The brokers that the name servers know.

use rmq_wire::body::MASTER_ID;
use serde_json::json;

use crate::config::NameServer;
use crate::console::refusal::Outcome;
use crate::console::request::Request;
use crate::registration;
use crate::routes::Identity;

pub(in crate::console) async fn show(request: &Request<'_>) -> Outcome {
    let config = request.monitor.config();
    let broker = |cluster: &str, name: &str, id: i64, address: &str| {
        let is_this = address == config.advertised_address;
        json!({ "cluster": cluster, "name": name, "id": id, "address": address, "isMaster": id == MASTER_ID, "isThis": is_this })
    };
    let NameServer::External { addresses, .. } = &config.name_server else {
        let this =
            broker(&config.cluster_name, &config.broker_name, config.broker_id, &config.advertised_address);
        return Ok(json!({ "nameServers": [], "brokers": [this] }));
    };
    let answers = registration::ask_for_brokers(addresses, &Identity::new(config)).await;
    let groups = answers.iter().flatten().next().into_iter().flat_map(|info| info.broker_addr_table.values());
    let brokers = groups.flat_map(|group| {
        (group.broker_addrs.iter())
            .map(|(&id, address)| broker(&group.cluster, &group.broker_name, id, address))
    });
    let servers = addresses.iter().zip(&answers).map(|(address, answer)| {
        json!({ "address": address, "fault": answer.as_ref().err().map(|error| format!("{error:#}")) })
    });
    Ok(json!({ "nameServers": Vec::from_iter(servers), "brokers": Vec::from_iter(brokers) }))
}
