//! Users and their rules: the bodies of requests 3001 to 3010, and the form in which a broker keeps them.

use std::fmt;

use serde::{Deserialize, Serialize};

pub const USER_PREFIX: &str = "User:";
pub const ROLE_PREFIX: &str = "Role:";

/// A password. It cannot be printed by accident.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("(secret)")
    }
}

/// In an update, an empty field keeps its value. A reply never has the password.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UserInfo {
    pub username: String,
    #[serde(skip_serializing_if = "Secret::is_empty")]
    pub password: Secret,
    /// `Super` or `Normal`.
    pub user_type: String,
    /// `enable` or `disable`.
    pub user_status: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AclInfo {
    /// `User:name` or `Role:name`.
    pub subject: String,
    pub policies: Vec<PolicyInfo>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyInfo {
    /// `Default`, or else `Custom`.
    pub policy_type: String,
    pub entries: Vec<PolicyEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyEntry {
    /// `Role:name` makes the subject hold that role.
    pub resource: String,
    pub actions: Vec<String>,
    pub source_ips: Vec<String>,
    /// `Allow` or `Deny`.
    pub decision: String,
}

/// A user or a role, with its rules. It is stored as JSON: a field that is added needs a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Subject {
    /// With its prefix.
    pub name: String,
    /// It is the key of the user's signatures, so it cannot be hashed.
    pub password: Secret,
    pub is_super: bool,
    pub is_disabled: bool,
    pub custom: Vec<PolicyEntry>,
    /// They count where no custom entry matches.
    pub default: Vec<PolicyEntry>,
}
