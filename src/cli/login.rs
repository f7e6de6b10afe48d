//! The flags by which a command meets a cluster that has users or TLS.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use rmq_client::Access;
use rmq_guard::access::{Credentials, Secret};
use rmq_guard::tls::{self, File, Mode, Pair, Tls};

/// Not a flag, since every user of a machine can read those.
const SECRET_VARIABLE: &str = "RMQ_SECRET_KEY";

#[derive(Args)]
#[command(next_help_heading = "Security options")]
pub struct Login {
    /// The user to sign as; its password is read from RMQ_SECRET_KEY
    #[arg(long, global = true, env = "RMQ_ACCESS_KEY", value_name = "USER")]
    access_key: Option<String>,
    /// Use TLS, and accept any server unless --tls-ca is given
    #[arg(long, global = true)]
    tls: bool,
    /// Use TLS, and accept only servers that this CA has certified
    #[arg(long, global = true, env = "RMQ_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and show this certificate
    #[arg(long, global = true, env = "RMQ_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key [default: its path, ending in .key]
    #[arg(long, global = true, env = "RMQ_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl Login {
    pub fn access(self) -> Result<Access> {
        let secret = || {
            std::env::var(SECRET_VARIABLE).with_context(|| format!("put the password in {SECRET_VARIABLE}"))
        };
        let credentials =
            self.access_key.map(|name| secret().map(|it| Credentials::new(&name, &it))).transpose()?;
        let client = self.tls_cert.map(|path| Pair {
            key: File { path: self.tls_key.unwrap_or_else(|| path.with_extension("key")), key: "--tls-key" },
            chain: File { path, key: "--tls-cert" },
            password: Secret::default(),
        });
        let server_trust = self.tls_ca.map(|path| File { path, key: "--tls-ca" });
        if !self.tls && client.is_none() && server_trust.is_none() {
            return Ok(Access { tls: Tls::default(), credentials });
        }
        let settings = tls::Settings { dials: true, client, server_trust, ..tls::Settings::default() };
        Ok(Access { tls: Tls::open(settings, Mode::Disabled, "")?, credentials })
    }
}
