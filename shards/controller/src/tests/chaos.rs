//! Random faults among the controllers, while a master keeps changing its set.

use std::convert::Infallible;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::stage::{Broker, Stage, member, until};
use crate::Decision;

const FAULTS: usize = 8;

async fn disturb(stage: &mut Stage, rng: &mut Rng) {
    for _ in 0..FAULTS {
        let count = stage.servers.len();
        let at = stage.find_active().filter(|_| rng.bool()).unwrap_or(rng.usize(..count));
        let (fault, pause) = (rng.u8(..4), Duration::from_millis([0, 50, 400, 1800][rng.usize(..4)]));
        println!("fault {fault} on n{at} for {pause:?}");
        if fault == 0 {
            stage.hosts[at].is_cut_off.send_replace(true);
            sleep(pause).await;
            stage.hosts[at].is_cut_off.send_replace(false);
        } else {
            let victims = if fault == 1 { 0..count } else { at..at + 1 };
            for at in victims.clone() {
                if fault == 2 { stage.wipe(at).await } else { stage.kill(at).await }
            }
            sleep(pause).await;
            for at in victims {
                stage.restart(at).await;
            }
            stage.joined(at).await;
        }
        sleep(Duration::from_millis(rng.u64(..300))).await;
    }
}

/// Were a decision forgotten, the next proposal would name a version that the controllers do not have.
async fn propose_in_turn(master: &Broker) -> Infallible {
    loop {
        for set in [&[1, 2][..], &[1, 2, 3], &[1, 3]] {
            assert_eq!(master.propose(set).await, Decision::Accepted);
            sleep(Duration::from_millis(20)).await;
        }
    }
}

/// The seed fixes the faults, though not their timing.
#[tokio::test]
async fn no_decision_is_forgotten_and_no_master_is_deposed() {
    let seed: u64 = std::env::var("RMQ_SIM_SEED").map_or(2, |seed| seed.parse().unwrap());
    println!("seed {seed}");
    let mut stage = Stage::start(if seed.is_multiple_of(3) { 5 } else { 3 }).await;
    let [one, _two, three] = stage.group().await;
    let mut rng = Rng::with_seed(seed);
    tokio::select! {
        () = disturb(&mut stage, &mut rng) => {}
        never = propose_in_turn(&one) => match never {},
    }
    // The proposal that was cut short may take the version from the first try.
    one.propose(&[1, 3]).await;
    assert_eq!(one.propose(&[1, 3]).await, Decision::Accepted);
    until("the set is known", || three.assignment().filter(|it| it.in_sync == [member(1), member(3)])).await;
    assert_eq!(three.assignment().unwrap().term, 1);
    for at in 0..stage.servers.len() {
        stage.kill(at).await;
    }
}
