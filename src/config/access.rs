//! The keys of a broker's access control.

use std::path::{Path, PathBuf};

use rmq_guard::Perimeter;
use rmq_guard::access::{self, AccountFiles, edit};

use super::perimeter::NODE_KEY;
use super::settings::Settings;
use super::{Mode, Replication};

const FILE_KEY: &str = "plainAclFile";

/// Rules without proved users would keep nobody out, so either switch asks for users.
pub fn is_asked_for(settings: &Settings) -> bool {
    ["aclEnable", "authenticationEnabled", "authorizationEnabled"].iter().any(|key| settings.bool(key))
}

/// `config_file` is the broker.conf.
pub fn resolve(
    settings: &mut Settings,
    perimeter: &Perimeter,
    config_file: Option<&Path>,
) -> access::Settings {
    let (authenticates, reads_files) = (is_asked_for(settings), settings.bool("aclEnable"));
    let migrates = authenticates && settings.bool("migrateAuthFromV1Enabled");
    let files = (reads_files || migrates).then(|| open_files(settings, config_file)).flatten();
    let mut first_subjects =
        Vec::from_iter(perimeter.operator.iter().filter(|_| authenticates).map(edit::super_user));
    first_subjects.extend(files.iter().filter(|_| migrates).flat_map(|files| files.subjects()));
    if perimeter
        .operator
        .as_ref()
        .zip(perimeter.node.as_ref())
        .is_some_and(|(a, b)| a.access_key == b.access_key)
    {
        // Upstream's guide gives both the same name, which is then the nodes' user.
        first_subjects
            .retain(|subject| Some(subject) != perimeter.operator.as_ref().map(edit::super_user).as_ref());
    }
    let [unauthenticated, unauthorized] = ["authenticationWhitelist", "authorizationWhitelist"].map(|key| {
        settings.text(key).split([',', ' ']).filter(|it| !it.is_empty()).map(String::from).collect()
    });
    access::Settings {
        authenticates,
        authorizes: reads_files || settings.bool("authorizationEnabled"),
        cluster: settings.text("brokerClusterName"),
        node: perimeter.node.clone(),
        first_subjects,
        files: files.filter(|_| reads_files),
        unauthenticated,
        unauthorized,
    }
}

fn open_files(settings: &mut Settings, config_file: Option<&Path>) -> Option<std::sync::Arc<AccountFiles>> {
    let home = std::env::var_os("ROCKETMQ_HOME").map(|home| Path::new(&home).join("conf"));
    let usual =
        home.or(config_file.and_then(Path::parent).map(PathBuf::from)).unwrap_or_else(|| "conf".into());
    let named = Some(settings.text(FILE_KEY)).filter(|path| !path.is_empty());
    let key = if settings.bool("aclEnable") { "aclEnable" } else { "migrateAuthFromV1Enabled" };
    let files = AccountFiles::open(&named.map_or(usual.join("plain_acl.yml"), PathBuf::from))
        .map_err(|fault| {
            settings.refuse(key, format_args!("needs its accounts, but {fault}; correct that or {FILE_KEY}"))
        })
        .ok()?;
    settings.warnings.extend(files.warnings());
    Some(files)
}

/// Whoever can follow a broker can read all its messages and passwords, past any rule.
pub fn guard_replication(settings: &mut Settings, access: &access::Settings, replication: &mut Replication) {
    if !access.authenticates || access.node.is_some() {
        return;
    }
    replication.listen = None;
    if replication.mode != Mode::AsyncMaster {
        settings.refuse(
            NODE_KEY,
            "must be set, to the same on every node: with access control, replicas prove themselves",
        );
    }
}
