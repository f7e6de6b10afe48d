//! The ways in which our broker is set up, and what its clients need for each.

use std::fs;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::ClientConfig;

use crate::harness::broker::{Broker, Recipe};
use crate::harness::process::Scratch;
use crate::harness::rig::Rig;
use crate::load::Target;
use crate::load::admin::Admin;
use crate::load::shield::{Keys, Security, trusting};

const AUDIT_TOPIC: &str = "rmq_sys_audit";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Side {
    Plain,
    Audit,
    Tls,
    Acl,
    All,
}

impl Side {
    pub fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::Plain => ("ours-plain", "rmq-shard, all off"),
            Self::Audit => ("ours-audit", "rmq-shard, audit"),
            Self::Tls => ("ours-tls", "rmq-shard, TLS"),
            Self::Acl => ("ours-acl", "rmq-shard, ACL"),
            Self::All => ("ours-all", "rmq-shard, all three"),
        }
    }

    fn has(self, part: Self) -> bool {
        self == part || self == Self::All
    }
}

/// A certificate and two users' keys, made for one run of the benchmark.
pub struct Kit<'a> {
    rig: &'a Rig,
    folder: Scratch,
    tls: Arc<ClientConfig>,
    operator: Keys,
    application: Keys,
}

impl<'a> Kit<'a> {
    pub fn new(rig: &'a Rig) -> Result<Self> {
        let (folder, made) =
            (Scratch::create(&rig.data)?, rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?);
        fs::write(folder.path().join("cert"), made.cert.pem())?;
        fs::write(folder.path().join("key"), made.signing_key.serialize_pem())?;
        let keys = |name: &str| Keys { access: name.into(), secret: format!("{:032x}", fastrand::u128(..)) };
        Ok(Self {
            rig,
            folder,
            tls: trusting(made.cert.into())?,
            operator: keys("operator"),
            application: keys("application"),
        })
    }

    fn security(&self, side: Side, keys: &Keys) -> Security {
        Security {
            tls: side.has(Side::Tls).then(|| self.tls.clone()),
            keys: side.has(Side::Acl).then(|| keys.clone()),
        }
    }

    /// Its target has the keys of an ordinary user.
    pub fn launch(&self, side: Side) -> Result<Broker> {
        // The alerts sum traffic as the trail does, so they are off wherever it is.
        let mut settings =
            Vec::from(["auditEnable", "alertEnable"].map(|key| format!("{key}={}", side.has(Side::Audit))));
        if side.has(Side::Tls) {
            let path = |name| std::path::absolute(self.folder.path().join(name));
            settings.push("tls.server.mode=enforcing".into());
            settings.push(format!("tls.server.certPath={}", path("cert")?.display()));
            settings.push(format!("tls.server.keyPath={}", path("key")?.display()));
        }
        if side.has(Side::Acl) {
            let Keys { access, secret } = &self.operator;
            settings.extend(["authenticationEnabled=true".into(), "authorizationEnabled=true".into()]);
            settings
                .push(format!(r#"initAuthenticationUser={{"username":"{access}","password":"{secret}"}}"#));
        }
        let mut broker = Broker::launch_with(
            self.rig,
            &Recipe::ours(self.rig, &settings)?,
            self.security(side, &self.operator),
        )?;
        let mut admin = Admin::of(&broker.target)?;
        admin.ensure_topics(&broker.target)?;
        if side.has(Side::Acl) {
            admin.admit(&self.application, &broker.target)?;
        }
        broker.target.security = self.security(side, &self.application);
        Ok(broker)
    }

    /// A side with a trail must have written one.
    pub fn check_trail(&self, side: Side, broker: &Broker) -> Result<()> {
        if side.has(Side::Audit) {
            let trail = Target::new(broker.target.address, AUDIT_TOPIC, 1, None);
            let stored =
                Admin::open(trail.address, &self.security(side, &self.operator))?.stored_ranges(&trail)?;
            ensure!(stored[0].end > 0, "the broker has written no audit trail");
        }
        Ok(())
    }
}
