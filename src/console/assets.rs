//! The console's files, as they are in `web/`. They hold no data, so anybody may have them.

use hyper::{Method, StatusCode};

use crate::monitor::http::{self, Call, Reply};

macro_rules! files {
    ($($name:literal)+) => { &[$(($name, include_str!(concat!("web/", $name)))),+] };
}

const FILES: &[(&str, &str)] = files!(
    "index.html" "icon.svg" "style.css"
    "api.js" "app.js" "charts.js" "dialog.js" "dom.js" "format.js" "view.js" "widgets.js"
    "pages/access.js" "pages/audit.js" "pages/dead-letters.js" "pages/groups.js" "pages/messages.js"
    "pages/mqtt.js" "pages/overview.js" "pages/pending.js" "pages/reset.js" "pages/story.js" "pages/topics.js"
    "pages/light.js"
);

pub(super) fn answer(call: &Call) -> Reply {
    let name = match call.head.uri.path() {
        "/" => Some("index.html"),
        path => path.strip_prefix("/console/"),
    };
    let Some(&(name, text)) = FILES.iter().find(|file| Some(file.0) == name) else {
        return http::refusal(StatusCode::NOT_FOUND, "there is no such page; try / or /metrics");
    };
    if ![Method::GET, Method::HEAD].contains(&call.head.method) {
        return http::with_header(
            http::refusal(StatusCode::METHOD_NOT_ALLOWED, "use GET"),
            "allow",
            "GET, HEAD",
        );
    }
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    http::text(StatusCode::OK, content_type, text.into())
}
