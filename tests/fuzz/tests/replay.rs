//! Plays each target's seeds, the inputs that once broke it, and some mutations of its seeds.
//!
//! `FUZZ_SEED` chooses other mutations, `FUZZ_FACTOR` multiplies their number, and `FUZZ_TARGET` leaves one target.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::{env, fs, panic};

use rmq_fuzz::{Target, mutate, parsers, servers};

/// Where each panic was, on any thread, and what it said.
static PANICS: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

fn setting(name: &str) -> u64 {
    env::var(name).map_or(1, |text| text.parse().unwrap())
}

/// Gives the faults, by place.
fn try_out(target: &Target) -> BTreeMap<String, String> {
    let mut faults = BTreeMap::new();
    let mut play = |label: String, input: &[u8], must_pass: bool| {
        let is_accepted = panic::catch_unwind(|| (target.play)(input));
        let panic = PANICS.lock().unwrap().drain(..).next();
        let refusal = must_pass && matches!(is_accepted, Ok(false));
        let refusal =
            refusal.then(|| (label.clone(), format!("refused: {:.300}", input.escape_ascii().to_string())));
        if let Some((place, what)) = panic.or(refusal).filter(|(place, _)| !faults.contains_key(place)) {
            let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fuzz-{}-{label}", target.name));
            fs::write(&kept, input).unwrap();
            faults.insert(place, format!("{what:.600}\n  input: {}", kept.display()));
        }
    };
    let seeds = (target.seeds)();
    seeds.iter().zip(0..).for_each(|(seed, number)| play(format!("seed-{number}"), seed, true));
    let regressions = Path::new(env!("CARGO_MANIFEST_DIR")).join("regressions").join(target.name);
    for file in fs::read_dir(regressions).into_iter().flatten().map(Result::unwrap) {
        play(file.file_name().into_string().unwrap(), &fs::read(file.path()).unwrap(), false);
    }
    let random = &mut fastrand::Rng::with_seed(setting("FUZZ_SEED"));
    for round in 0..target.rounds * setting("FUZZ_FACTOR") as usize {
        let mut input = seeds[round % seeds.len()].clone();
        (0..random.u8(1..4)).for_each(|_| mutate(&mut input, random));
        play(format!("round-{round}"), &input, false);
    }
    servers::clear();
    faults
}

/// One test, since a panic on a server's thread can only be laid at the input that is being played.
#[test]
fn every_seed_is_accepted_and_no_input_breaks_anything() {
    let targets = parsers::TARGETS.iter().chain(servers::TARGETS);
    for folder in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/regressions")).unwrap() {
        let name = folder.unwrap().file_name();
        assert!(targets.clone().any(|target| name == target.name), "no target plays regressions/{name:?}");
    }
    let mut report = String::new();
    for target in targets.filter(|target| env::var("FUZZ_TARGET").ok().is_none_or(|name| name == target.name))
    {
        eprintln!("playing {}", target.name);
        panic::set_hook(Box::new(|panic| {
            let what = panic.payload_as_str().unwrap_or_default().into();
            PANICS.lock().unwrap().push((panic.location().unwrap().to_string(), what));
        }));
        let faults = panic::catch_unwind(|| try_out(target));
        drop(panic::take_hook());
        for (place, what) in faults.unwrap_or_else(|_| PANICS.lock().unwrap().drain(..).collect()) {
            report += &format!("{}: {place}: {what}\n", target.name);
        }
    }
    assert!(report.is_empty(), "\n{report}");
}
