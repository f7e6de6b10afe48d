//! An HTTP request: its method and path, its further headers, and after an empty line its body.

use serde_json::Value;

use super::stage::on_stage;
use super::talk::Line;
use crate::input::{cut_at, text};

pub fn play(input: &[u8]) -> bool {
    let (head, body) = cut_at(input, b"\n\n");
    let (start, headers) = cut_at(head, b"\n");
    let own = format!(
        " HTTP/1.1\nHost: localhost\nContent-Type: application/json\nContent-Length: {}\n",
        body.len()
    );
    let end = if headers.is_empty() { "\n" } else { "\n\n" };
    let reply = on_stage(|ports| {
        let mut line = Line::to(ports.http());
        line.write(&[start, own.as_bytes(), headers, end.as_bytes(), body].concat());
        line.finish()
    });
    let (head, body) = cut_at(&reply, b"\r\n\r\n");
    assert!(!head.starts_with(b"HTTP/1.1 500"), "{}", text(&reply));
    if text(head).contains("content-type: application/json") && !start.starts_with(b"HEAD") {
        serde_json::from_slice::<Value>(body).expect("a well-formed reply");
    }
    if std::env::var_os("FUZZ_TRACE").is_some() && !head.starts_with(b"HTTP/1.1 200") {
        eprintln!("{}: {}", text(start), text(body));
    }
    // Where messages lie differs from run to run.
    head.starts_with(b"HTTP/1.1 200")
        || (head.starts_with(b"HTTP/1.1 404") && text(start).contains("/messages/"))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let pages =
        ["/", "/metrics\nAuthorization: Basic dTpw\nAccept-Encoding: gzip"].map(|path| format!("GET {path}"));
    let reads = [
        "session\nOrigin: http://localhost\nAuthorization: Bearer 00",
        "overview\nSec-Fetch-Site: none",
        "cluster",
        "alerts",
        "audit?kind=config&user=&resource=t&before=99&limit=5",
        "topics?q=%74&offset=0&limit=5",
        "topics/t?offset=1&limit=5",
        "topics/t/messages?key=k&limit=5",
        "topics/t/messages?queue=0&before=9&limit=5",
        "topics/t/queues/0/0",
        "light-queues",
        "light-queues/%25LMQ%25a?from=0&limit=5",
        "messages/7F00000100002A9F0000000000001030",
        "transactions?topic=t&limit=5",
        "timers?topic=t&limit=5",
        "groups?q=g&offset=0&limit=5",
        "groups/l?offset=0&limit=5",
        "groups/g/topics/t?offset=0&limit=5",
        "dead-letters?q=g",
        "groups/g/dead-letters?before=9&limit=5",
        "mqtt",
        "mqtt/clients?prefix=c&limit=5",
        "mqtt/sessions?prefix=c&limit=5",
        "mqtt/retained?prefix=t&limit=5",
        "subjects?q=u&offset=0&limit=5",
    ];
    let changes = [
        ("groups/g/topics/t/preview", r#"{"to":{"timeMs":1}}"#),
        ("groups/g/topics/t/reset", r#"{"to":{"offsets":{"0":1}}}"#),
        ("groups/g/dead-letters/redrive", r#"{"to":"topic","limit":1}"#),
        ("groups/g/dead-letters/dismiss", "{}"),
        ("users/create", r#"{"name":"v","password":"p","isSuper":false}"#),
        ("users/update", r#"{"name":"v","isDisabled":true}"#),
        (
            "rules/grant",
            r#"{"subject":"User:v","resource":"Topic:t","actions":["Sub"],"sources":["::1/64"]}"#,
        ),
        ("rules/revoke", r#"{"subject":"User:v","resource":"Topic:t"}"#),
        ("users/delete", r#"{"name":"v"}"#),
    ];
    let reads = reads.map(|path| format!("GET /api/v1/{path}"));
    let changes = changes.map(|(path, body)| format!("POST /api/v1/{path}\n\n{body}"));
    pages.into_iter().chain(reads).chain(changes).map(Vec::from).collect()
}
