//! mqadmin's calls to a controller, and an official producer through planned switch-overs.

use crate::java::V5;
use crate::support::cluster::Group;
use crate::support::controller::Controllers;

const SCENARIOS: [&str; 2] =
    ["a_planned_switch_over_fails_no_send_for_good", "the_controller_is_administered"];

#[test]
fn a_standby_controller_leads_mqadmin_to_the_active_one() {
    let controllers = Controllers::started(3);
    let group = Group::controlled(3, 1, &controllers.addresses).started();
    let standby = controllers.addresses[(controllers.active() + 1) % 3];
    SCENARIOS.iter().for_each(|scenario| V5.play(scenario, group.names.address(), standby));
}

#[test]
fn a_dledger_member_takes_mqadmins_controller_commands() {
    let group = Group::dledger(3, 2).started();
    SCENARIOS.iter().for_each(|scenario| V5.play(scenario, group.names.address(), group[0].raft_address()));
}
