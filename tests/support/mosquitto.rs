//! mosquitto's command-line clients, as devices.

use std::process::Command;

use super::broker::Broker;

/// `name` is `pub` or `sub`. Spaces separate the arguments.
pub fn tool(broker: &Broker, name: &str, arguments: &str) -> Command {
    let mut command = Command::new(format!("mosquitto_{name}"));
    command.args(["-h", "127.0.0.1", "-p", &broker.mqtt_address().port().to_string()]);
    // They would read the user's own options from there.
    command.env("XDG_CONFIG_HOME", broker.folder()).args(arguments.split(' '));
    command
}
