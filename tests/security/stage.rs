//! A secured broker with two topics, and the ways in which the tests reach it.

use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_lite::future::block_on;
use futures_lite::io::AssertAsync;
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use rmq_client::{Access, Connection, NewMessage, Pull, Request, Sent};
use rmq_guard::audit::Record;
use rmq_guard::tls::Secured;
use rmq_wire::body::TopicConfig;
use rmq_wire::code::request::CONSUMER_SEND_MSG_BACK;
use rmq_wire::code::response::NO_PERMISSION;

use crate::support::broker::Broker;
use crate::support::process::{rmq_shard, run};
use crate::support::security::{self, OPERATOR, connect, create_user};
use crate::support::{PATIENCE, wait_for};

/// It may send to and consume [`MINE`], as [`GROUP`].
pub const TENANT: &str = "tenant";
pub const MINE: &str = "mine";
pub const THEIRS: &str = "theirs";
pub const GROUP: &str = "readers";

/// Not yet started.
pub fn secured() -> Broker {
    security::turn_on();
    Broker::new(2)
}

pub fn furnished(broker: Broker) -> Broker {
    let broker = broker.started();
    furnish(&mut broker.connect());
    broker
}

pub fn furnish(operator: &mut Connection) {
    [MINE, THEIRS].iter().for_each(|name| operator.create_topic(&TopicConfig::new(*name, 1)).unwrap());
    create_user(operator, TENANT, &[("Topic:mine", "Pub,Sub"), ("Group:readers", "Sub")]);
}

pub fn login(broker: &Broker, user: &str) -> Connection {
    connect(broker.address(), &security::user(user))
}

pub fn send(connection: &mut Connection, topic: &str, body: &str) -> rmq_client::Result<Sent> {
    connection.send(&NewMessage::new(topic, 0, body.as_bytes()))
}

/// The bodies of the first pull.
pub fn read(connection: &mut Connection, topic: &str) -> rmq_client::Result<Vec<String>> {
    let pulled = connection.pull(&Pull::new(GROUP, topic, 0, 0))?;
    Ok(pulled.messages()?.iter().map(|message| String::from_utf8_lossy(message.body).into()).collect())
}

pub fn position(sent: &Sent) -> u64 {
    rmq_wire::message::position_in_offset_id(&sent.message_id).unwrap()
}

pub fn send_back(position: u64) -> Request {
    Request::new(CONSUMER_SEND_MSG_BACK)
        .field("group", GROUP)
        .field("offset", position)
        .field("delayLevel", 1)
}

#[track_caller]
pub fn assert_denied<T: std::fmt::Debug>(outcome: rmq_client::Result<T>, reason: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code() == Some(NO_PERMISSION) && error.to_string().contains(reason), "{error}");
}

/// A command of the binary, as the operator. Spaces separate its arguments.
pub fn command(names: SocketAddr, arguments: &str) -> Command {
    let mut command = rmq_shard();
    command.env("RMQ_ACCESS_KEY", OPERATOR).env("RMQ_SECRET_KEY", security::password(OPERATOR));
    command.env("RMQ_TLS_CA", security::certificates().join("ca.pem"));
    command.args(["-n", &names.to_string()]).args(arguments.split(' '));
    command
}

/// Gives what it printed.
#[track_caller]
pub fn operate(broker: &Broker, arguments: &str) -> String {
    let finished = run(&mut command(broker.name_server_address(), arguments));
    assert!(finished.status.success(), "{finished:?}");
    finished.stdout
}

#[track_caller]
pub fn operate_with_input(broker: &Broker, arguments: &str, input: &str) {
    let mut command = command(broker.name_server_address(), arguments);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
}

/// Waits until the records that `rmq-shard audit` prints with these options are as wanted.
#[track_caller]
pub fn await_trail(names: SocketAddr, options: &str, is_wanted: impl Fn(&[Record]) -> bool) -> Vec<Record> {
    wait_for(&format!("the records of {options}"), || {
        let printed = run(&mut command(names, &format!("audit --json {options}"))).stdout;
        let records = Vec::from_iter(printed.lines().map(|line| Record::decode(line.as_bytes()).unwrap()));
        is_wanted(&records).then_some(records)
    })
}

/// Its socket blocks.
pub async fn dial(address: SocketAddr, access: &Access) -> std::io::Result<Secured<AssertAsync<TcpStream>>> {
    let socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    access.tls.dial(AssertAsync::new(socket)).await
}

/// The whole response, or why there is none.
pub fn get(address: SocketAddr, access: &Access, path: &str) -> std::io::Result<String> {
    let login = access.credentials.as_ref().map_or(String::new(), |keys| {
        let pair = format!("{}:{}", keys.access_key, keys.secret.expose());
        format!("Authorization: Basic {}\r\n", BASE64_STANDARD.encode(pair))
    });
    block_on(async {
        let (mut stream, mut response) = (dial(address, access).await?, String::new());
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{login}\r\n").as_bytes()).await?;
        stream.flush().await?;
        stream.read_to_string(&mut response).await.map(|_| response)
    })
}

/// The sample with this name and labels.
#[track_caller]
pub fn metric(broker: &Broker, name: &str) -> i64 {
    let page = get(broker.http_address(), &security::operator(), "/metrics").unwrap();
    let value = page.lines().find_map(|line| line.strip_prefix(&format!("rmq_shard_{name} ")));
    value.unwrap_or_else(|| panic!("no {name} in {page}")).parse().unwrap()
}

/// Writes a file in the broker's folder, and gives its path.
pub fn file(broker: &Broker, name: &str, text: &str) -> String {
    let path = broker.folder().join(name);
    fs::write(&path, text).unwrap();
    path.display().to_string()
}
