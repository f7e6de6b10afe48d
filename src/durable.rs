//! Small files that are read and replaced whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use serde::de::DeserializeOwned;

/// A longer file is an error of the kind `FileTooLarge`.
pub fn read(path: &Path, bytes_max: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(bytes_max as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > bytes_max { Err(ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

/// JSON whose `formatVersion` is at most `version_max`. `remedy` is for a file that is not what it should be.
pub fn parse_versioned<T: DeserializeOwned>(
    (path, bytes): (&Path, &[u8]),
    version_max: u32,
    remedy: &str,
) -> Result<T, String> {
    // The version is read by itself, since a later format may differ in all the rest.
    let (shown, json) = (path.display(), serde_json::from_slice::<serde_json::Value>(bytes));
    let version = json.as_ref().ok().and_then(|json| json.get("formatVersion")?.as_u64());
    if let Some(version) = version.filter(|&version| version > u64::from(version_max)) {
        return Err(format!(
            "{shown} has format {version}, and this release reads up to {version_max}; run a later one"
        ));
    }
    json.and_then(serde_json::from_value).map_err(|cause| format!("{shown} is damaged: {cause}. {remedy}"))
}

/// A power cut leaves the old bytes or the new, and once this returns, the new.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (path, draft) = (std::path::absolute(path)?, path.with_added_extension("new"));
    let folder = path.parent().unwrap_or(&path);
    create_folder(folder)?;
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, &path)?;
    File::open(folder)?.sync_all()
}

pub fn create_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}
