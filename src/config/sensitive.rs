//! The keys of sensitive topics.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;

use rmq_broker::SensitiveSettings;
use rmq_engine::catalog::Sensitivities;
use rmq_guard::mask::{HashKey, KEY_BYTES_MIN};

use super::settings::Settings;

const KEY_FILE: &str = "maskHashKeyFile";
const KEY_FILE_BYTES_MAX: usize = 4096;

pub fn resolve(settings: &mut Settings) -> SensitiveSettings {
    let levels = Sensitivities::parse(&settings.text("sensitivityRetention")).unwrap_or_else(|| {
        let reason = format!("must give each level one time, as in {}", Sensitivities::DEFAULT);
        settings.refuse("sensitivityRetention", reason);
        Sensitivities::default()
    });
    SensitiveSettings { levels, hash_key: hash_key(settings) }
}

fn hash_key(settings: &mut Settings) -> Option<HashKey> {
    let path = Some(settings.text(KEY_FILE)).filter(|path| !path.is_empty())?;
    let (bytes, mode) = read(&path)
        .map_err(|error| {
            settings.refuse(KEY_FILE, format_args!("cannot be read: {error}; give the key's file"))
        })
        .ok()?;
    if mode & 0o077 != 0 {
        settings.warnings.push(format!("{KEY_FILE}: other users can open {path}; run chmod 600 on it"));
    }
    let secret = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    let key = HashKey::new(secret).filter(|_| bytes.len() <= KEY_FILE_BYTES_MAX);
    if key.is_none() {
        let sizes = format!("{KEY_BYTES_MIN} to {KEY_FILE_BYTES_MAX} bytes");
        settings.refuse(KEY_FILE, format_args!("must hold {sizes}; make one with `openssl rand -hex 32`"));
    }
    key
}

/// With the file's permissions.
fn read(path: &str) -> io::Result<(Vec<u8>, u32)> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let mode = file.metadata()?.mode();
    file.take(KEY_FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes, mode))
}
