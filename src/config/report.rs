//! Tells the user which settings are in effect and which are not.

use super::keys::{KEYS, Status, Upstream};
use super::settings::Settings;
use super::value::Kind;
use super::{Config, cores, properties};

const NOT_BUILT: &str = "not in effect, as their features are not built yet";
const TUNING: &str = "no effect, as they tune the JVM or upstream's internals";

pub fn not_built(settings: &Settings) -> Option<String> {
    names(settings, Status::NotBuilt).map(|names| format!("these keys are {NOT_BUILT}: {names}"))
}

pub fn tuning(settings: &Settings) -> Option<String> {
    names(settings, Status::Tuning).map(|names| format!("these keys have {TUNING}: {names}"))
}

fn names(settings: &Settings, status: Status) -> Option<String> {
    let names: Vec<_> = settings.set_with(status).map(|key| key.name).collect();
    (!names.is_empty()).then(|| names.join(", "))
}

/// For `mqadmin getBrokerConfig`.
pub fn properties(settings: &Settings) -> String {
    let shown = KEYS
        .iter()
        .filter(|key| matches!(key.status, Status::InEffect { .. }) && !matches!(key.kind, Kind::Opaque));
    let lines = shown.map(|key| format!("{}={}\n", key.name, properties::escape(&settings.text(key.name))));
    // Version 4's exportConfigs fails without it.
    lines.chain(["filterServerNums=0\n".into()]).collect()
}

/// The effective settings as a broker.conf, in which a remark cannot share a line with its key.
pub fn listing(settings: &Settings, config: &Config) -> String {
    let assignment = |name| format!("{name}={}", properties::escape(&settings.text(name)));
    let mut lines = vec![format!("# --cores {}", cores::show(&config.cores))];
    for key in KEYS.iter() {
        let Status::InEffect { upstream, .. } = key.status else { continue };
        match upstream {
            Upstream::Differs(theirs)
                if settings.origin(key.name).is_none() && settings.text(key.name) != theirs =>
            {
                lines.push(format!("# {}: upstream's default is {theirs}", key.name));
            }
            Upstream::NoSuchKey => lines.push(format!("# {}: upstream has no such key", key.name)),
            Upstream::Differs(_) | Upstream::Same => {}
        }
        match key.kind {
            Kind::Opaque if !settings.text(key.name).is_empty() => {
                lines.push(format!("# {} is set, and is secret", key.name))
            }
            _ => lines.push(assignment(key.name)),
        }
    }
    for (status, title) in
        [(Status::NotBuilt, format!("are {NOT_BUILT}")), (Status::Tuning, format!("have {TUNING}"))]
    {
        for (index, key) in settings.set_with(status).enumerate() {
            if index == 0 {
                lines.push(format!("\n# These {title}:"));
            }
            let shown =
                if matches!(key.kind, Kind::Opaque) { key.name.to_owned() } else { assignment(key.name) };
            lines.push(format!("#   {shown}"));
        }
    }
    lines.join("\n") + "\n"
}
