//! Scalars that fastjson converts on reading, and that clients therefore write in several ways.

use std::fmt;

use serde::de::{Deserializer, Error, Visitor};

pub enum Scalar {
    Integer(i64),
    Text(String),
}

struct ScalarVisitor;

impl Visitor<'_> for ScalarVisitor {
    type Value = Scalar;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string or an integer")
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Scalar, E> {
        Ok(Scalar::Integer(value))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Scalar, E> {
        i64::try_from(value).map(Scalar::Integer).map_err(E::custom)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Scalar, E> {
        Ok(Scalar::Text(value.to_owned()))
    }
}

pub fn scalar<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Scalar, D::Error> {
    deserializer.deserialize_any(ScalarVisitor)
}

/// Reads `17` or `"17"`.
pub fn integer<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    match scalar(deserializer)? {
        Scalar::Integer(value) => Ok(value),
        Scalar::Text(text) => text.parse().map_err(D::Error::custom),
    }
}

/// Declares a Java enum, with its variants in upstream's order. It is written by name, and read by
/// name in any case or by ordinal; anything unknown reads as the `#[default]` variant.
macro_rules! java_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$attribute])* $variant,)+
        }

        impl $name {
            const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.name().eq_ignore_ascii_case(name))
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                use $crate::body::lenient::{Scalar, scalar};
                let known = match scalar(deserializer)? {
                    Scalar::Text(name) => Self::from_name(&name),
                    Scalar::Integer(ordinal) => {
                        usize::try_from(ordinal).ok().and_then(|index| Self::ALL.get(index).copied())
                    }
                };
                Ok(known.unwrap_or_default())
            }
        }
    };
}

pub(super) use java_enum;
