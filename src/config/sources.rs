//! Where settings come from, and which source wins.

use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::properties;
use super::settings::{Entry, Origin};

const FILE_BYTES_MAX: u64 = 1 << 20;

/// In rising order of precedence.
#[derive(Debug, Default)]
pub struct Sources {
    /// The value of `NAMESRV_ADDR`.
    pub namesrv_from_environment: Option<String>,
    /// What a container says for all of its brokers.
    pub defaults: Vec<Entry>,
    pub file: Option<PathBuf>,
    /// Each `--set key=value`.
    pub overrides: Vec<(String, String)>,
    pub namesrv: Option<String>,
    pub listen: Option<IpAddr>,
    pub cores: Option<String>,
}

impl Sources {
    /// Every entry, the one that wins last.
    pub(super) fn entries(&self) -> Result<Vec<Entry>, String> {
        let from_file = |path: &Path| {
            let entries =
                properties::parse(&read(path, "a broker.conf")?).into_iter().map(|property| Entry {
                    origin: Origin::File { path: path.into(), line: property.line },
                    key: property.key,
                    value: property.value,
                });
            Ok(entries.collect())
        };
        self.entries_with(
            from_file,
            &["bindAddress", "namesrvBindAddress", "grpcBindAddress", "mqttBindAddress", "httpBindAddress"],
        )
    }

    /// `listeners` are the keys that `--listen` sets.
    pub(super) fn entries_with(
        &self,
        from_file: impl FnOnce(&Path) -> Result<Vec<Entry>, String>,
        listeners: &[&str],
    ) -> Result<Vec<Entry>, String> {
        let named = |origin, key: &str, value: &str| Entry {
            origin: Origin::Named(origin),
            key: key.trim().to_owned(),
            value: value.trim().to_owned(),
        };
        let mut entries = Vec::new();
        entries.extend(
            self.namesrv_from_environment.iter().map(|list| named("NAMESRV_ADDR", "namesrvAddr", list)),
        );
        entries.extend(self.defaults.iter().cloned());
        if let Some(path) = &self.file {
            entries.extend(from_file(path)?);
        }
        entries.extend(self.overrides.iter().map(|(key, value)| named("--set", key, value)));
        entries.extend(self.namesrv.iter().map(|list| named("-n", "namesrvAddr", list)));
        if let Some(ip) = self.listen {
            entries.extend(listeners.iter().map(|key| named("--listen", key, &ip.to_string())));
        }
        super::perimeter::add_tls_file(&mut entries, self.file.is_some())?;
        Ok(entries)
    }
}

/// `kind` says what the file should be.
pub(super) fn read(path: &Path, kind: &str) -> Result<String, String> {
    let refuse = |cause: &str| format!("cannot read {}: {cause}", path.display());
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(&error.to_string()))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(refuse(&format!("it is larger than 1 MiB; it should be {kind}")));
    }
    let text = properties::decode(&bytes);
    if text.contains('\0') {
        return Err(refuse("it is not text in a known encoding; save it as UTF-8"));
    }
    Ok(text)
}
