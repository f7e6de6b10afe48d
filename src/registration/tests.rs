use rmq_wire::body::{self, QueueData, RegisterBrokerBody, TopicConfigSerializeWrapper, TopicRouteData};
use rmq_wire::frame::{Encoding, FRAME_BYTES_MAX, Frame, FrameWriter};
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout};

use super::*;
use crate::link::Link;
use crate::routes::fake::FakeRoutes;

const NEVER: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(10);

async fn listener() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn accept(listener: &TcpListener) -> Link {
    Link::accept(
        timeout(PATIENCE, listener.accept()).await.unwrap().unwrap().0,
        &Default::default(),
        FRAME_BYTES_MAX,
    )
    .unwrap()
}

async fn answer(link: &mut Link, code: i32) -> Frame<'static> {
    answer_with(link, code, &[]).await
}

async fn answer_with(link: &mut Link, code: i32, body: &[u8]) -> Frame<'static> {
    let request = timeout(PATIENCE, link.read()).await.unwrap().unwrap();
    FrameWriter::response(&mut link.output, Encoding::Json, code, request.opaque, None).finish(body);
    link.flush().await.unwrap();
    request
}

/// Grants a request as RocketMQ 4.9.8 would.
async fn answer_as_old(link: &mut Link) -> Frame<'static> {
    let request = timeout(PATIENCE, link.read()).await.unwrap().unwrap();
    let header = format!(r#"{{"code":0,"flag":1,"opaque":{},"version":409}}"#, request.opaque);
    let length = header.len() as u32;
    link.output = [&(length + 4).to_be_bytes(), &length.to_be_bytes(), header.as_bytes()].concat();
    link.flush().await.unwrap();
    request
}

/// A broker with these topics that registers with one name server.
struct Scene {
    listener: TcpListener,
    routes: Arc<FakeRoutes>,
    changed: watch::Sender<()>,
    _registration: Registration,
}

impl Scene {
    async fn new(topics: impl IntoIterator<Item = impl AsRef<str>>, period: Duration) -> Self {
        let ((listener, address), routes) = (listener().await, FakeRoutes::new(4));
        topics.into_iter().for_each(|topic| routes.add(topic.as_ref()));
        let (changed, changes) = watch::channel(());
        let _registration = Registration::start(&[address], period, &(routes.clone() as _), &changes);
        Self { listener, routes, changed, _registration }
    }

    fn change(&self, change: impl FnOnce(&FakeRoutes)) {
        change(&self.routes);
        self.changed.send_replace(());
    }
}

fn names(request: &Frame) -> Vec<String> {
    table(&request.body).topic_config_table.into_keys().collect()
}

fn route_with_queues(counts: &[u32]) -> Vec<u8> {
    let data = |&count| QueueData { read_queue_nums: count, ..QueueData::default() };
    body::encode(&TopicRouteData { queue_datas: counts.iter().map(data).collect(), ..Default::default() })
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
    assert_eq!(answer(&mut link, 0).await.field("topic"), Some("orders"));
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

#[tokio::test]
async fn many_topics_go_in_several_frames_with_distinct_versions() {
    let scene =
        Scene::new((0..=requests::TOPICS_PER_REQUEST).map(|index| format!("%RETRY%{index:0248}")), NEVER)
            .await;
    let mut link = accept(&scene.listener).await;
    let (first, last) = (answer(&mut link, 0).await, table(&answer(&mut link, 0).await.body));
    assert!(first.body.len() < FRAME_BYTES_MAX - 4096);
    assert_eq!(last.topic_config_table.values().map(|topic| topic.perm).collect::<Vec<_>>(), [4]);
    assert_ne!(last.data_version, table(&first.body).data_version);
}

#[tokio::test]
async fn a_lone_topic_is_never_a_brokers_first_word() {
    let scene = Scene::new(["only"], NEVER).await;
    let mut link = accept(&scene.listener).await;
    assert!(names(&answer(&mut link, 0).await).is_empty());
    assert_eq!(names(&answer(&mut link, 0).await), ["only"]);
}

#[tokio::test]
async fn an_old_name_server_gets_a_registration_of_only_what_changed() {
    let scene = Scene::new(["a", "b"], NEVER).await;
    let mut link = accept(&scene.listener).await;
    let all = answer_as_old(&mut link).await;
    scene.change(|routes| routes.add("c"));
    let update = answer_as_old(&mut link).await;
    assert_eq!(names(&update), ["c"]);
    assert_ne!(table(&update.body).data_version, table(&all.body).data_version);
}

#[tokio::test]
async fn a_refused_single_topic_goes_in_a_registration() {
    let scene = Scene::new(["a", "b"], NEVER).await;
    let mut link = accept(&scene.listener).await;
    answer(&mut link, 0).await;
    scene.change(|routes| routes.add("c"));
    assert_eq!(answer(&mut link, 3).await.code, 217);
    assert_eq!(names(&answer(&mut link, 0).await), ["c"]);
}

#[tokio::test]
async fn a_route_is_deleted_only_when_no_other_broker_serves_it() {
    let scene = Scene::new(["shared", "own"], NEVER).await;
    let mut link = accept(&scene.listener).await;
    answer(&mut link, 0).await;
    for (topic, queues) in [("shared", &[0, 4][..]), ("own", &[0])] {
        scene.change(|routes| routes.delete(topic));
        let withdrawal = answer(&mut link, 0).await;
        assert_eq!((withdrawal.code, withdrawal.field("topic")), (217, Some(topic)));
        assert!(!body::decode::<TopicRouteData>(&withdrawal.body).unwrap().queue_datas[0].has_queues());
        assert_eq!(answer_with(&mut link, 0, &route_with_queues(queues)).await.code, 105);
    }
    let last = answer(&mut link, 0).await;
    assert_eq!(
        (last.code, last.field("topic"), last.field("clusterName")),
        (216, Some("own"), Some("cluster"))
    );
}

#[tokio::test]
async fn a_deletion_outlasts_a_broken_connection() {
    let scene = Scene::new(["a", "b"], NEVER).await;
    let mut link = accept(&scene.listener).await;
    answer(&mut link, 0).await;
    scene.change(|routes| routes.delete("a"));
    link.read().await.unwrap();
    drop(link);
    let mut link = accept(&scene.listener).await;
    assert_eq!(table(&answer(&mut link, 0).await.body).topic_config_table["a"], requests::withdrawn("a"));
    answer_with(&mut link, 0, &route_with_queues(&[0])).await;
    assert_eq!(answer(&mut link, 0).await.code, 216);
}

#[tokio::test]
async fn a_stream_of_changes_does_not_put_off_the_periodic_registration() {
    let scene = Scene::new(["a", "b"], Duration::from_millis(300)).await;
    let mut link = accept(&scene.listener).await;
    answer(&mut link, 0).await;
    let start = Instant::now();
    for number in 0.. {
        scene.change(|routes| routes.add(&format!("t{number}")));
        if answer(&mut link, 0).await.code == 103 {
            break;
        }
        assert!(start.elapsed() < PATIENCE);
    }
}

#[tokio::test]
async fn a_slave_that_may_act_as_master_beats_and_asks_an_old_name_server_for_all_groups() {
    let (listener, address) = listener().await;
    let identity = Identity { broker_id: 1, acting_master: true, ..FakeRoutes::new(6).identity().clone() };
    let (routes, (changed, changes)) = (FakeRoutes::of(identity), watch::channel(()));
    let _registration = Registration::start(&[address], NEVER, &(routes.clone() as _), &changes);
    let mut link = accept(&listener).await;
    assert_eq!(answer(&mut link, 0).await.field("heartbeatTimeoutMillis"), Some("10000"));
    routes.add("only-a-master-tells-of-this");
    changed.send_replace(());
    let mut codes = std::collections::BTreeSet::new();
    for _ in 0..6 {
        let code = answer(&mut link, 3).await.code;
        codes.insert(code);
        if code == 901 {
            let groups = br#"{"brokerAddrTable":{"broker":{"brokerAddrs":{1:"127.0.0.1:1"}}}}"#;
            assert_eq!(answer_with(&mut link, 0, groups).await.code, 106);
        }
    }
    assert_eq!(codes, [901, 904].into());
}
