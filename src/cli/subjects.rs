//! `rmq-shard user` and `rmq-shard acl`. Each broker group has users of its own, so a change goes to every master.

use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result};
use clap::Subcommand;
use rmq_client::Request;
use rmq_guard::access::Secret;
use rmq_wire::body::access::{AclInfo, PolicyEntry, PolicyInfo, UserInfo};
use rmq_wire::code::request::*;

use super::masters::Masters;
use super::terminal::print_line;

const PASSWORD_LINE_BYTES_MAX: u64 = 4096;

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
    List,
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
            Self::List => {
                return masters.list(AUTH_LIST_USER, |broker, user: UserInfo| {
                    print_line(&[broker, &user.username, &user.user_type, &user.user_status].join("\t"))
                });
            }
        };
        masters.change(&Request::new(code).field("username", &username).json(&UserInfo { username, ..info }))
    }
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
