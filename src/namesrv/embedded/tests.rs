use rmq_client::{Connection, Error, Request};
use rmq_wire::body::TopicList;
use rmq_wire::frame::{Encoding, Frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::routes::fake::FakeRoutes;

async fn start(routes: Arc<FakeRoutes>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(serve(listener, routes, Default::default(), 64));
    address
}

async fn with_client(address: String, test: impl FnOnce(Connection) + Send + 'static) {
    let connect = move || Connection::connect(&address, Duration::from_secs(10)).unwrap();
    tokio::task::spawn_blocking(move || test(connect())).await.unwrap();
}

#[tokio::test]
async fn a_new_topic_has_a_route_at_once() {
    let routes = FakeRoutes::new(4);
    with_client(start(routes.clone()).await, move |mut client| {
        client.set_encoding(Encoding::Binary);
        assert_eq!(client.route("orders").unwrap(), None);
        routes.add("orders");
        let route = client.route("orders").unwrap().unwrap();
        assert_eq!(route.master_address("broker"), Some("127.0.0.1:1"));
        assert_eq!((route.queue_datas[0].read_queue_nums, route.queue_datas[0].perm), (4, 4));
        assert_eq!(client.topic_list().unwrap(), ["orders"]);
        assert_eq!(client.cluster_info().unwrap().cluster_addr_table["cluster"], ["broker"]);
        for (cluster, count) in [("cluster", 1), ("other", 0)] {
            let list: TopicList = client.call_json(&Request::new(224).field("cluster", cluster)).unwrap();
            assert_eq!(list.topic_list.len(), count);
        }
    })
    .await;
}

#[test]
fn old_clients_get_bare_keys_unless_they_ask_for_standard_json() {
    let routes = FakeRoutes::new(6);
    routes.add("t");
    for (version, standard, expected) in
        [(317, "false", "{0:"), (317, "true", "{\"0\":"), (401, "", "{\"0\":")]
    {
        let fields = vec![("topic".into(), "t".into()), ("acceptStandardJsonOnly".into(), standard.into())];
        let out = answer(&Frame { code: 105, version, fields, ..Frame::default() }, &*routes).unwrap().body;
        assert!(String::from_utf8_lossy(&out).contains(expected), "{version} {standard}");
    }
}

#[tokio::test]
async fn other_requests_are_refused_and_oversized_ones_close_the_connection() {
    with_client(start(FakeRoutes::new(6)).await, |mut client| {
        assert_eq!(client.call(&Request::new(103)).unwrap().code, 3);
        assert_eq!(
            client.call(&Request::new(105)).unwrap().remark.unwrap(),
            "the header field topic is missing"
        );
        assert!(matches!(
            client.call(&Request::new(106).body([0; Embedded::REQUEST_BYTES_MAX])),
            Err(Error::Closed)
        ));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_connection_that_stalls_in_a_frame_is_closed() {
    let mut stream = TcpStream::connect(start(FakeRoutes::new(6)).await).await.unwrap();
    let start = tokio::time::Instant::now();
    stream.write_all(&[0, 0]).await.unwrap();
    assert_eq!(stream.read(&mut [0]).await.unwrap_or(0), 0);
    assert!(start.elapsed() >= IDLE_TIMEOUT);
}
