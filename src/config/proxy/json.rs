//! Reads an rmq-proxy.json as leniently as upstream does: comments, single quotes, bare keys and stray commas pass.

use std::path::Path;

use jsonc_parser::ast::Value;

use crate::config::settings::{Entry, Origin};

/// In file order. A value is text whatever its JSON type, and `null` leaves its key out.
pub fn entries(path: &Path, text: &str) -> Result<Vec<Entry>, String> {
    let refuse = |place: String, fault: &dyn std::fmt::Display| {
        format!(
            "{}{place}: {fault}; the file must be one JSON object, such as {{\"grpcServerPort\": 8081}}",
            path.display()
        )
    };
    let parsed =
        jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default()).map_err(|error| {
            refuse(format!(":{}:{}", error.line_display(), error.column_display()), error.kind())
        })?;
    let Some(Value::Object(object)) = parsed.value else {
        return Err(refuse(String::new(), &"no object is in it"));
    };

    let (mut entries, mut line, mut counted) = (Vec::new(), 1, 0);
    for property in object.properties {
        line += text[counted..property.range.start].matches('\n').count();
        counted = property.range.start;
        let value = match &property.value {
            Value::NullKeyword(_) => continue,
            Value::StringLit(text) => text.value.trim().to_owned(),
            Value::NumberLit(number) => number.value.to_owned(),
            Value::BooleanLit(switch) => switch.value.to_string(),
            // No key that is in effect takes one, and with its quotes it passes for no name or path.
            Value::Object(_) => "\"{...}\"".into(),
            Value::Array(_) => "\"[...]\"".into(),
        };
        let origin = Origin::File { path: path.into(), line };
        entries.push(Entry { origin, key: property.name.as_str().trim().to_owned(), value });
    }
    Ok(entries)
}
