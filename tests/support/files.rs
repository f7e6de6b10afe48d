//! Looks at a store's files from outside, while the broker may be changing them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Every file in and below `folder`, sorted.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

pub fn files_ending(folder: &Path, suffix: &str) -> Vec<PathBuf> {
    files_under(folder).into_iter().filter(|path| path.to_string_lossy().ends_with(suffix)).collect()
}

/// Whether any file under `folder` holds `text`.
pub fn any_file_holds(folder: &Path, text: &str) -> bool {
    let search =
        Command::new("grep").args(["-rqsaFe", text]).arg(folder).env("LC_ALL", "C").status().unwrap();
    // A file that goes during the search may have been renamed, so that error counts as a find.
    search.code() != Some(1)
}
