//! `rmq-shard user` and `rmq-shard acl`. Each broker group has users of its own, so a change goes to every master.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result};
use clap::Subcommand;
use rmq_client::Request;
use rmq_guard::access::Secret;
use rmq_wire::body;
use rmq_wire::body::access::{AclInfo, PolicyEntry, PolicyInfo, USER_PREFIX, UserInfo};
use rmq_wire::code::request::*;
use serde_json::json;

use super::masters::{Masters, on_broker};
use super::output::Cell::Text;
use super::output::{Column, table};
use super::status::Status;
use super::terminal::print_line;

const PASSWORD_LINE_BYTES_MAX: u64 = 4096;

const USERS: &[Column] = &[
    ("USER", "username", Text),
    ("BROKER", "broker", Text),
    ("TYPE", "userType", Text),
    ("STATUS", "userStatus", Text),
];
const RULES: &[Column] = &[
    ("BROKER", "broker", Text),
    ("RESOURCE", "resource", Text),
    ("DECISION", "decision", Text),
    ("ACTIONS", "actions", Text),
    ("SOURCES", "sourceIps", Text),
];

#[derive(Subcommand)]
pub enum User {
    /// Create a user, whose password is the first line of standard input
    Create {
        name: String,
        /// It may do anything
        #[arg(long = "super")]
        is_super: bool,
    },
    /// Set a user's password to the first line of standard input
    Password { name: String },
    /// Refuse a user, and close its connections
    Disable { name: String },
    /// Let a disabled user in again
    Enable { name: String },
    /// Delete a user and its rules
    Delete { name: String },
    /// Print the users
    List {
        /// Print a table with headings
        #[arg(short, long)]
        long: bool,
    },
    /// Print a user and its rules
    Show { name: String },
}

#[derive(Subcommand)]
pub enum Acl {
    /// Set a subject's rule for a resource, in place of any that it has
    Grant {
        /// User:NAME or Role:NAME
        subject: String,
        /// Topic:, Group: or Cluster: with a name, prefix* or *; or Role:NAME, to give the subject that role
        resource: String,
        /// Any of Pub, Sub, Create, Update, Delete, Get, List and All, with commas between; a role needs none
        #[arg(value_delimiter = ',')]
        actions: Vec<String>,
        /// Deny the actions instead
        #[arg(long)]
        deny: bool,
        /// Only from this address or block, such as 10.0.0.0/8; may be repeated
        #[arg(long)]
        source: Vec<String>,
    },
    /// Remove a subject's rule for a resource, or all its rules
    Revoke { subject: String, resource: Option<String> },
    /// Print the rules
    List,
}

impl User {
    pub fn run(self, mut masters: Masters) -> Result<()> {
        let status = |text: &str| UserInfo { user_status: text.into(), ..UserInfo::default() };
        let (code, username, info) = match self {
            Self::Create { name, is_super } => {
                let user_type = if is_super { "Super" } else { "Normal" }.into();
                (AUTH_CREATE_USER, name, UserInfo { user_type, ..with_password()? })
            }
            Self::Password { name } => (AUTH_UPDATE_USER, name, with_password()?),
            Self::Disable { name } => (AUTH_UPDATE_USER, name, status("disable")),
            Self::Enable { name } => (AUTH_UPDATE_USER, name, status("enable")),
            Self::Delete { name } => (AUTH_DELETE_USER, name, UserInfo::default()),
            Self::Show { name } => return show(masters, &name),
            Self::List { long: true } if !masters.output.json => {
                let rows = masters.each(|name, broker| {
                    let users = broker.call_json::<Vec<UserInfo>>(&Request::new(AUTH_LIST_USER))?;
                    Ok(Vec::from_iter(users.iter().map(|user| on_broker(name, user))))
                });
                return masters.output.table(rows, USERS).and_then(|()| masters.all_answered());
            }
            Self::List { .. } => {
                return masters.list(AUTH_LIST_USER, |broker, user: UserInfo| {
                    print_line(&[broker, &user.username, &user.user_type, &user.user_status].join("\t"))
                });
            }
        };
        masters.change(&Request::new(code).field("username", &username).json(&UserInfo { username, ..info }))
    }
}

fn show(mut masters: Masters, user: &str) -> Result<()> {
    let mut rules = Vec::new();
    let brokers = masters.each(|name, broker| {
        // An empty answer says that there is none.
        let found = broker.call_ok(&Request::new(AUTH_GET_USER).field("username", user))?.body;
        if found.is_empty() {
            return Ok(None);
        }
        let acl = broker
            .call_ok(&Request::new(AUTH_GET_ACL).field("subject", format!("{USER_PREFIX}{user}")))?
            .body;
        let AclInfo { policies, .. } = if acl.is_empty() { AclInfo::default() } else { body::decode(&acl)? };
        rules.extend(policies.iter().flat_map(|policy| &policy.entries).map(|entry| on_broker(name, entry)));
        Ok(Some(on_broker(name, &UserInfo { password: Secret::default(), ..body::decode(&found)? })))
    });
    let absent =
        || Status::NotFound.because(format!("the user {user} does not exist; see `rmq-shard user list`"));
    masters.require(!brokers.is_empty(), absent)?;
    masters.output.show(&json!({ "username": user, "brokers": brokers, "rules": rules }), |shown| {
        vec![table(&shown["brokers"], USERS), table(&shown["rules"], RULES)]
    })?;
    masters.all_answered()
}

fn with_password() -> Result<UserInfo> {
    if io::stdin().is_terminal() {
        tracing::info!("type the password, which will show");
    }
    let mut line = String::new();
    io::stdin()
        .lock()
        .take(PASSWORD_LINE_BYTES_MAX)
        .read_line(&mut line)
        .context("cannot read the password")?;
    let password = line.trim_start_matches('\u{feff}').trim();
    anyhow::ensure!(!password.is_empty(), "give the password as the first line of standard input");
    Ok(UserInfo { password: Secret::new(password), ..UserInfo::default() })
}

impl Acl {
    pub fn run(self, mut masters: Masters) -> Result<()> {
        match self {
            Self::Grant { subject, resource, mut actions, deny, source } => {
                if actions.is_empty() && resource.to_ascii_lowercase().starts_with("role:") {
                    actions.push("All".into());
                }
                let decision = if deny { "Deny" } else { "Allow" }.into();
                let entries = vec![PolicyEntry { resource, actions, source_ips: source, decision }];
                let policies = vec![PolicyInfo { policy_type: "Custom".into(), entries }];
                masters.change(
                    &Request::new(AUTH_UPDATE_ACL)
                        .field("subject", &subject)
                        .json(&AclInfo { subject, policies }),
                )
            }
            Self::Revoke { subject, resource } => {
                let request = Request::new(AUTH_DELETE_ACL).field("subject", subject);
                masters.change(&request.field("resource", resource.unwrap_or_default()))
            }
            Self::List => masters.list(AUTH_LIST_ACL, |broker, AclInfo { subject, policies }| {
                for PolicyInfo { policy_type, entries } in policies {
                    for PolicyEntry { resource, actions, source_ips, decision } in entries {
                        let (actions, sources) = (actions.join(","), source_ips.join(","));
                        print_line(
                            [broker, &subject, &policy_type, &decision, &actions, &resource, &sources]
                                .join("\t")
                                .trim_end(),
                        )?;
                    }
                }
                Ok(())
            }),
        }
    }
}
