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
        let named = |origin, key: &str, value: &str| Entry {
            origin: Origin::Named(origin),
            key: key.trim().to_owned(),
            value: value.trim().to_owned(),
        };
        let mut entries = Vec::new();
        entries.extend(
            self.namesrv_from_environment.iter().map(|list| named("NAMESRV_ADDR", "namesrvAddr", list)),
        );
        if let Some(path) = &self.file {
            let text = read(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
            entries.extend(properties::parse(&text).into_iter().map(|property| Entry {
                origin: Origin::File { path: path.clone(), line: property.line },
                key: property.key,
                value: property.value,
            }));
        }
        entries.extend(self.overrides.iter().map(|(key, value)| named("--set", key, value)));
        entries.extend(self.namesrv.iter().map(|list| named("-n", "namesrvAddr", list)));
        if let Some(ip) = self.listen {
            entries.extend(
                ["bindAddress", "namesrvBindAddress", "grpcBindAddress"]
                    .map(|key| named("--listen", key, &ip.to_string())),
            );
        }
        Ok(entries)
    }
}

fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err("it is larger than 1 MiB; -c takes a broker.conf".into());
    }
    let text = properties::decode(&bytes);
    if text.contains('\0') {
        return Err("it is not text in a known encoding; save it as UTF-8".into());
    }
    Ok(text)
}
