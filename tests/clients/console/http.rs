//! Calls of the API, over TLS where the test is secured.

use std::net::{SocketAddr, TcpStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_lite::future::block_on;
use futures_lite::io::AssertAsync;
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use rmq_client::Access;
use serde_json::Value;

use crate::support::broker::Broker;
use crate::support::{PATIENCE, security, wait_for};

#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    pub access: Access,
    headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn refused(self, status: u16, cause: &str) {
        assert!(self.status == status && self.body.contains(cause), "not {status} with {cause:?}: {self:?}");
    }
}

impl Api {
    /// As the operator, if the broker is secured.
    pub fn of(broker: &Broker) -> Self {
        let api = Self { address: broker.http_address(), access: security::operator(), headers: Vec::new() };
        let api = api.with("Host", "localhost").with("Content-Type", "application/json");
        if security::is_on() { api.user(security::OPERATOR) } else { api }
    }

    pub fn user(&self, name: &str) -> Self {
        let pair = BASE64_STANDARD.encode(format!("{name}:{}", security::password(name)));
        self.with("Authorization", &format!("Basic {pair}"))
    }

    /// In place of any earlier value. An empty one leaves the header out.
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.retain(|header| header.0 != name);
        api.headers.extend((!value.is_empty()).then(|| (name, value.into())));
        api
    }

    /// For any path on the port.
    pub fn call(&self, method: &str, path: &str, body: &str) -> Answer {
        let headers =
            String::from_iter(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        let length =
            if body.is_empty() { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
        let (socket, mut text) = (TcpStream::connect(self.address).unwrap(), String::new());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_nodelay(true).unwrap();
        let exchange = async {
            let mut stream = self.access.tls.dial(AssertAsync::new(socket)).await?;
            stream
                .write_all(format!("{method} {path} HTTP/1.1\r\n{headers}{length}\r\n{body}").as_bytes())
                .await?;
            stream.flush().await?;
            stream.read_to_string(&mut text).await
        };
        block_on(exchange).unwrap();
        let (head, body) =
            text.split_once("\r\n\r\n").unwrap_or_else(|| panic!("no answer to {method} {path}"));
        Answer { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
    }

    pub fn try_get(&self, route: &str) -> Answer {
        self.call("GET", &format!("/api/v1{route}"), "")
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        self.try_get(route).ok()
    }

    pub fn post(&self, route: &str, body: Value) -> Answer {
        self.call("POST", &format!("/api/v1{route}"), &body.to_string())
    }

    #[track_caller]
    pub fn await_answer(&self, route: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(route, || {
            Some(self.try_get(route)).filter(|it| it.status != 503).map(Answer::ok).filter(&is_wanted)
        })
    }

    /// One field of every item of every page. `route` has a query, and `parameter` takes each page's `next`.
    pub fn walk(&self, route: &str, parameter: &str, field: &str) -> Value {
        let (mut values, mut next) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("{route}&{parameter}={next}"));
            values.extend(page["items"].as_array().unwrap().iter().map(|item| item[field].clone()));
            let Some(more) = page["next"].as_str() else { return values.into() };
            next = more.into();
        }
    }
}

/// One field of each of a list's items.
#[track_caller]
pub fn column(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap_or_else(|| panic!("{list} is no list"))
        .iter()
        .map(|item| item[field].clone())
        .collect()
}
