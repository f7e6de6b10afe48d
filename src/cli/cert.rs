//! `rmq-shard cert`.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::Args;
use rmq_guard::tls::{Issued, Issuer};

use super::terminal::print_line;

const CA_DAYS: u64 = 3650;

#[derive(Args)]
pub struct Cert {
    /// The folder for the files. Those that are there already are kept, so a later run can add users
    #[arg(long, default_value = "certs", value_name = "FOLDER")]
    out: PathBuf,
    /// A name or address at which clients reach the nodes; may be repeated
    #[arg(long, default_values = ["localhost", "127.0.0.1"])]
    host: Vec<String>,
    /// Also make a client certificate for this user; may be repeated
    #[arg(long, value_parser = parse_user)]
    user: Vec<String>,
    /// How long the nodes' and users' certificates last
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u64).range(1..=CA_DAYS))]
    days: u64,
}

impl Cert {
    pub fn run(self) -> Result<()> {
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.out)
            .and_then(|()| self.out.canonicalize());
        let folder = made.with_context(|| format!("cannot make {}", self.out.display()))?;
        let after = |days: u64| SystemTime::now() + Duration::from_secs(days * 24 * 3600);
        let (ca_key, until) = (folder.join("ca.key"), after(self.days));
        let issuer = if folder.join("ca.pem").exists() {
            let key =
                fs::read_to_string(&ca_key).with_context(|| format!("cannot read {}", ca_key.display()))?;
            Issuer::resume(&key)
                .with_context(|| format!("{} is not a key that this command made", ca_key.display()))?
        } else {
            let (issuer, own) = Issuer::create(after(CA_DAYS))?;
            save(&folder, "ca", &own).map(|()| issuer)?
        };
        save(
            &folder,
            "node",
            &issuer.node(&self.host, until).context("a --host is not a name or an address")?,
        )?;
        for user in &self.user {
            save(&folder, &format!("user-{user}"), &issuer.user(user, until)?)?;
        }
        let settings = folder.join("tls.properties");
        if !settings.exists() {
            write_new(&settings, &properties(&folder), 0o644)?;
        }
        print_line(&format!("start each node with --set tls.config.file={}", settings.display()))
    }
}

fn parse_user(name: &str) -> Result<String> {
    rmq_guard::access::edit::full_name(&format!("User:{name}"))?;
    Ok(name.into())
}

fn save(folder: &Path, name: &str, Issued { certificate, key }: &Issued) -> Result<()> {
    let [certificate_path, key_path] = ["pem", "key"].map(|ending| folder.join(format!("{name}.{ending}")));
    if certificate_path.exists() {
        return print_line(&format!("kept {}", certificate_path.display()));
    }
    ensure!(!key_path.exists(), "{} has no certificate beside it; move it away", key_path.display());
    write_new(&key_path, key, 0o600)?;
    write_new(&certificate_path, certificate, 0o644)?;
    print_line(&format!("made {} and its key", certificate_path.display()))
}

fn write_new(path: &Path, text: &str, mode: u32) -> Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn properties(folder: &Path) -> String {
    let mut text = "tls.server.mode=enforcing\ntls.server.need.client.auth=optional\n".to_owned();
    for side in ["server", "client"] {
        for (key, file) in [("certPath", "node.pem"), ("keyPath", "node.key"), ("trustCertPath", "ca.pem")] {
            text += &format!(
                "tls.{side}.{key}={}\n",
                crate::config::escape(&folder.join(file).to_string_lossy())
            );
        }
    }
    text
}
