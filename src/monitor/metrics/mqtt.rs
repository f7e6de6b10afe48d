//! The metrics of MQTT.

use rmq_broker::mqtt::Totals;

use super::text::Page;

pub(super) async fn write(page: &mut Page, totals: Totals) {
    for (name, help, value) in [
        ("rmq_shard_mqtt_clients", "Connected MQTT clients.", totals.clients),
        ("rmq_shard_mqtt_sessions", "Stored sessions, connected or not.", totals.sessions),
        ("rmq_shard_mqtt_session_bytes", "What they count against their limit.", totals.session_bytes),
        ("rmq_shard_mqtt_retained_messages", "Retained messages.", totals.retained),
        ("rmq_shard_mqtt_retained_bytes", "What they count against their limit.", totals.retained_bytes),
        ("rmq_shard_mqtt_messages_in_total", "Messages taken from MQTT clients.", totals.received),
        ("rmq_shard_mqtt_messages_out_total", "Messages delivered to them.", totals.delivered),
    ] {
        page.one(name, help, value).await;
    }
}
