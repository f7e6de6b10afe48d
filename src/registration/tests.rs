use rmq_wire::body::{self, RegisterBrokerBody, TopicConfigSerializeWrapper};
use rmq_wire::frame::Frame;
use tokio::net::TcpListener;

use super::*;
use crate::routes::fake::FakeRoutes;

const NEVER: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(10);

async fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn accept(listener: &TcpListener) -> Link {
    Link::new(timeout(PATIENCE, listener.accept()).await.unwrap().unwrap().0, FRAME_BYTES_MAX).unwrap()
}

async fn answer(link: &mut Link, code: i32) -> Frame<'static> {
    let request = timeout(PATIENCE, link.read()).await.unwrap().unwrap();
    FrameWriter::response(&mut link.output, Encoding::Json, code, request.opaque, None).finish(&[]);
    link.flush().await.unwrap();
    request
}

fn table(body: &[u8]) -> TopicConfigSerializeWrapper {
    body::decode::<RegisterBrokerBody>(body).unwrap().topic_config_serialize_wrapper
}

#[tokio::test]
async fn changes_and_the_stop_reach_a_name_server_while_another_hangs() {
    let ((_hung, hung_address), (live, live_address)) = (listener().await, listener().await);
    let (fake, (changed, changes)) = (FakeRoutes::new(6), watch::channel(()));
    let registration =
        Registration::start(&[hung_address, live_address], NEVER, &(fake.clone() as _), &changes);

    let mut link = accept(&live).await;
    assert_eq!(answer(&mut link, 0).await.field("brokerAddr"), Some("127.0.0.1:1"));
    fake.add("orders");
    changed.send_replace(());
    assert!(table(&answer(&mut link, 0).await.body).topic_config_table.contains_key("orders"));
    let ((), last) = tokio::join!(registration.stop(), answer(&mut link, 0));
    assert_eq!(last.code, 104);
}

#[tokio::test]
async fn registration_is_repeated_after_a_refusal_a_restart_and_each_period() {
    let (listener, address) = listener().await;
    let routes: Arc<dyn Routes> = FakeRoutes::new(6);
    let changes = watch::channel(()).1;
    let seldom = Registration::start(std::slice::from_ref(&address), NEVER, &routes, &changes);
    for code in [1, 0, 0] {
        assert_eq!(answer(&mut accept(&listener).await, code).await.code, 103);
    }
    drop(seldom);

    let _often = Registration::start(&[address], Duration::from_millis(10), &routes, &changes);
    let mut link = accept(&listener).await;
    for _ in 0..3 {
        assert_eq!(answer(&mut link, 0).await.code, 103);
    }
}

#[test]
fn many_topics_go_in_several_frames_with_distinct_versions() {
    let routes = FakeRoutes::new(4);
    for index in 0..=requests::TOPICS_PER_REQUEST {
        routes.add(&format!("{index:0255}"));
    }
    let requests = requests::register(routes.identity(), routes.topics(), true);
    assert_eq!(requests.len(), 2);
    assert!(requests[0].body.len() < FRAME_BYTES_MAX - 4096);
    let last = table(&requests[1].body);
    assert_eq!(last.topic_config_table.values().map(|topic| topic.perm).collect::<Vec<_>>(), [4]);
    assert_ne!(last.data_version, routes.topics().data_version);
}

#[test]
fn a_lone_topic_is_never_a_brokers_first_word() {
    let routes = FakeRoutes::new(6);
    routes.add("only");
    let requests = requests::register(routes.identity(), routes.topics(), true);
    let counts: Vec<_> =
        requests.iter().map(|request| table(&request.body).topic_config_table.len()).collect();
    assert_eq!(counts, [0, 1]);
}
