//! The commands that talk to a running cluster.

use anyhow::Result;
use clap::{Args, Subcommand};

use super::cluster::Cluster;
use super::login::Login;
use super::masters::Masters;
use super::output::Output;
use super::status::Status;
use super::subjects::{Acl, User};
use super::topic::Topic;
use super::{audit, consume, dlq, group, message, namesrv_from_environment, quota, send};

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Create, list, show, update or delete topics
    Topic(OnMasters<Topic>),
    /// Manage consumer groups: their lag, consumers and offsets
    Group(OnMasters<group::Group>),
    /// Find messages by id, key or offset
    Message(OnMasters<message::Find>),
    /// List, show and redrive dead letters
    Dlq(OnMasters<dlq::Dlq>),
    /// Send messages, given as arguments or as lines on standard input
    Send(WithLogin<send::Send>),
    /// Print a topic's messages
    Consume(WithLogin<consume::Consume>),
    /// Manage users
    User(OnMasters<User>),
    /// Manage the rules of users and roles
    Acl(OnMasters<Acl>),
    /// Manage limits on users, topics and groups
    Quota(OnMasters<quota::Quota>),
    /// Print or follow the audit trail
    Audit(WithLogin<audit::Audit>),
}

#[derive(Args)]
pub struct WithLogin<T: Args> {
    #[command(flatten)]
    command: T,
    #[command(flatten)]
    login: Login,
}

#[derive(Args)]
pub struct OnMasters<T: Subcommand> {
    #[command(subcommand)]
    command: T,
    #[command(flatten)]
    target: Target,
}

/// Which cluster is asked, by whom, and how its answer is shown.
#[derive(Args)]
pub struct Target {
    /// Needed only if the name server knows several clusters
    #[arg(long, global = true)]
    cluster: Option<String>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    login: Login,
}

impl Target {
    pub fn run(
        self,
        namesrv: Option<String>,
        run: impl FnOnce(Cluster, Option<&str>, Output) -> Result<()>,
    ) -> Result<()> {
        run(connect(namesrv, self.login)?, self.cluster.as_deref(), self.output)
    }
}

impl<T: Subcommand> OnMasters<T> {
    fn run(self, namesrv: Option<String>, run: fn(T, Masters) -> Result<()>) -> Result<()> {
        self.target.run(namesrv, |cluster, wanted, output| {
            run(self.command, Masters::find(cluster, wanted, output)?)
        })
    }
}

impl ClientCommand {
    pub fn run(self, namesrv: Option<String>) -> Result<()> {
        let has_one_failure = self.has_one_failure();
        self.dispatch(namesrv).map_err(|error| if has_one_failure { Status::flatten(error) } else { error })
    }

    fn dispatch(self, namesrv: Option<String>) -> Result<()> {
        match self {
            Self::Topic(OnMasters { command, target }) => {
                target.run(namesrv, |cluster, wanted, output| command.run(cluster, wanted, output))
            }
            Self::Group(group) => group.run(namesrv, group::Group::run),
            Self::Message(find) => find.run(namesrv, message::Find::run),
            Self::Dlq(dlq) => dlq.run(namesrv, dlq::Dlq::run),
            Self::Send(WithLogin { command, login }) => command.run(&mut connect(namesrv, login)?),
            Self::Consume(WithLogin { command, login }) => command.run(&mut connect(namesrv, login)?),
            Self::Audit(WithLogin { command, login }) => command.run(&mut connect(namesrv, login)?),
            Self::User(user) => user.run(namesrv, User::run),
            Self::Acl(acl) => acl.run(namesrv, Acl::run),
            Self::Quota(quota) => quota.run(namesrv, quota::Quota::run),
        }
    }

    /// Whether scripts may count on status 1 for every failure. None that passes `--json` does.
    fn has_one_failure(&self) -> bool {
        match self {
            Self::Send(_) | Self::Consume(_) | Self::Audit(_) => true,
            Self::Topic(OnMasters {
                command: Topic::Create(_) | Topic::List { .. } | Topic::Delete { .. },
                target,
            })
            | Self::Acl(OnMasters { target, .. })
            | Self::Quota(OnMasters { target, .. }) => !target.output.json,
            Self::User(OnMasters { command, target }) => {
                !target.output.json && !matches!(command, User::Show { .. })
            }
            _ => false,
        }
    }
}

fn connect(namesrv: Option<String>, login: Login) -> Result<Cluster> {
    Cluster::connect(&namesrv.or_else(namesrv_from_environment).unwrap_or_default(), login.access()?)
}
