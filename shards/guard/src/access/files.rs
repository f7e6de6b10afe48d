//! ACL 1.0's files, which are read again when they change. Reading blocks, so no core does it.

use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::{fmt, fs};

use arc_swap::ArcSwap;

use super::Subject;
use super::plain::Accounts;

const FILE_BYTES_MAX: u64 = 16 << 20;
const FOLDER_DEPTH_MAX: usize = 4;

/// Each file with its text, or why they cannot be read.
type Texts = Result<Vec<(PathBuf, String)>, String>;

/// A file, and every `.yml` and `.yaml` file below the folder `acl` beside it.
pub struct AccountFiles {
    path: PathBuf,
    accounts: ArcSwap<Accounts>,
    version: AtomicU64,
    /// What the last look found, and whether that has been acted on.
    seen: Mutex<(Texts, bool)>,
}

impl AccountFiles {
    /// Reads them, and goes on watching them.
    pub fn open(path: &Path) -> Result<Arc<Self>, String> {
        let texts = read(path)?;
        if texts.is_empty() {
            return Err(format!("there is no {}", path.display()));
        }
        let accounts = ArcSwap::from_pointee(parse(&texts)?);
        let (version, seen) = (AtomicU64::new(0), Mutex::new((Ok(texts), true)));
        let files = Arc::new(Self { path: path.into(), accounts, version, seen });
        let look = |files: &Self| match files.look() {
            Some(Ok(count)) => {
                tracing::info!("{} has changed, and gives {count} accounts", files.path.display())
            }
            Some(Err(fault)) => tracing::warn!("{fault}; keeping the accounts that are in use"),
            None => {}
        };
        crate::watch::keep_looking(&files, look).map_err(|error| format!("cannot watch it: {error}"))?;
        Ok(files)
    }

    /// Grows whenever the accounts change.
    #[inline]
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    pub(super) fn accounts(&self) -> Arc<Accounts> {
        self.accounts.load_full()
    }

    pub fn subjects(&self) -> Vec<Subject> {
        self.accounts().subjects().cloned().collect()
    }

    /// It acts on a change once two calls have found the same, since half a file may
    /// lack its denials. It then gives the number of accounts, or the fault for which the old ones stay.
    fn look(&self) -> Option<Result<usize, String>> {
        let (texts, mut seen) = (read(&self.path), self.seen.lock().expect("no panic under it"));
        if texts != seen.0 {
            *seen = (texts, false);
            return None;
        }
        (!std::mem::replace(&mut seen.1, true)).then(|| {
            let accounts = parse(&texts?)?;
            let count = accounts.subjects().count();
            self.accounts.store(Arc::new(accounts));
            self.version.fetch_add(1, Ordering::Release);
            Ok(count)
        })
    }

    /// What is allowed, and unwise.
    pub fn warnings(&self) -> Vec<String> {
        let seen = self.seen.lock().expect("no panic under it");
        let is_public =
            |path: &&PathBuf| path.metadata().is_ok_and(|file| file.permissions().mode() & 0o007 != 0);
        let public = seen.0.iter().flatten().map(|(path, _)| path).filter(is_public);
        let public =
            public.map(|path| format!("{} holds secrets and is open to all; chmod 600 it", path.display()));
        let whitelist = self.accounts().has_whitelist().then(|| {
            format!(
                "{} has a whitelist, whose addresses may send and consume anything with no password; remove it",
                self.path.display()
            )
        });
        public.chain(whitelist).collect()
    }
}

fn parse(texts: &[(PathBuf, String)]) -> Result<Accounts, String> {
    let mut accounts = Accounts::default();
    for (path, text) in texts {
        accounts.read(text).map_err(|fault| format!("{}, {fault}", path.display()))?;
    }
    Ok(accounts)
}

fn read(path: &Path) -> Texts {
    let mut paths = Vec::new();
    let folder = path.with_file_name("acl");
    list(&folder, FOLDER_DEPTH_MAX, &mut paths).or_else(|error| unless_missing(&folder, error))?;
    paths.sort();
    paths.push(path.into());
    let mut texts = Vec::new();
    for path in paths {
        let mut bytes = Vec::new();
        match fs::File::open(&path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)) {
            Ok(count) if count as u64 > FILE_BYTES_MAX => {
                return Err(format!("{} has over 16 MiB; split it", path.display()));
            }
            Ok(_) => texts.push((path, String::from_utf8_lossy(&bytes).into_owned())),
            Err(error) => unless_missing(&path, error)?,
        }
    }
    Ok(texts)
}

fn unless_missing(path: &Path, error: io::Error) -> Result<(), String> {
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Ok(()),
        _ => Err(format!("cannot read {}: {error}", path.display())),
    }
}

fn list(folder: &Path, depth: usize, paths: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let extension = path.extension().unwrap_or_default();
        // Kubernetes keeps a mounted secret's old versions in hidden folders.
        if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) {
            continue;
        } else if path.is_dir() && depth > 0 {
            list(&path, depth - 1, paths)?;
        } else if extension.eq_ignore_ascii_case("yml") || extension.eq_ignore_ascii_case("yaml") {
            paths.push(path);
        }
    }
    Ok(())
}

impl PartialEq for AccountFiles {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl Eq for AccountFiles {}

impl fmt::Debug for AccountFiles {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(formatter)
    }
}
