//! The stream on which a client learns its settings, and a producer is asked about its transactions.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use rmq_guard::access::{self, Action, Need};
use rmq_wire::body::{RetryPolicyType, SubscriptionGroupConfig};
use rmq_wire::grpc::{
    ClientType, Code, CustomizedBackoff, ExponentialBackoff, Metric, Publishing, Resource, RetryPolicy,
    Settings, Status, Subscription, TelemetryCommand, Time, TransactionId, UnsubscribeLiteCommand,
};

use super::backend::{Answer, Backend, Check, Group, Shown};
use super::call::{Call, Failure, Fault, Language};
use super::clients::{self, Client};
use super::deliver::{self, Responses};
use super::dispatch::{group, topic};
use super::inbound::{Inbound, STREAM_WINDOW_BYTES, USUAL, decode};
use super::link::Link;
use super::{Front, check, lite, logged};
use crate::memory::Charge;
use crate::meters::{Called, GrpcClient};

const METHOD: &str = "Telemetry";
/// RocketMQ's waits between a push consumer's attempts.
const RETRY_SECONDS: [i64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
/// Java brokers forget a producer after 120 s.
const ANNOUNCE_PERIOD_MAX: Duration = Duration::from_secs(30);

enum Event {
    /// The length of the client's next command, or `None` after its last.
    Command(Option<usize>),
    Check(Check, Charge),
    Announce,
}

pub(super) async fn converse<B: Backend>(
    link: &Link<B>,
    mut call: Call<'_>,
    inbound: Inbound,
    make: GrpcClient,
) {
    call.visit.name(Called { is_long_polling: true, ..Called::grpc(METHOD) });
    let fault = match serve(link, &mut call, inbound, &make).await {
        Ok(()) => return call.end(Ok(None)),
        // Clients look only at how the stream ends.
        Err(Fault::Refused(refusal)) => {
            let failure = match refusal.code() {
                Code::TooManyRequests => Failure::ResourceExhausted,
                Code::Unauthorized => Failure::Unauthenticated,
                Code::Forbidden => Failure::PermissionDenied,
                Code::Unsupported => Failure::Unimplemented,
                code if code as i32 >= Code::InternalServerError as i32 => Failure::Unavailable,
                _ => Failure::InvalidArgument,
            };
            // Some of them then wait for their settings without a word.
            if link.front.warnings.allows() {
                tracing::warn!(
                    "refusing the settings of the gRPC client at {}: {:?}",
                    link.peer,
                    refusal.message
                );
            }
            Fault::Failed(failure, refusal.message)
        }
        Err(fault) => fault,
    };
    call.end(Err(fault));
}

async fn serve<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    mut inbound: Inbound,
    make: &GrpcClient,
) -> Result<(), Fault> {
    clients::check_id(call)?;
    inbound.during(link.permit(call, METHOD, &[])).await?;
    call.begin()?;
    link.front.absentees.hear(&call.client_id);
    let (front, client) = (&*link.front, link.clients.find_or_add(call));
    let (sender, checks) = async_channel::unbounded();
    let (mut producer, mut announced_count, mut enrolment, mut _consumer) = (None, 0, None, None);
    let period = (front.rules.heartbeat_timeout / 4).min(ANNOUNCE_PERIOD_MAX);
    let mut announce_at = Instant::now() + period;
    loop {
        let topic_count = client.topics.borrow().len();
        if topic_count > announced_count || Instant::now() >= announce_at {
            (announced_count, announce_at) = (topic_count, Instant::now() + period);
            if topic_count > 0 {
                let producer = producer.get_or_insert_with(|| enlist(link, sender.clone()));
                inbound.during(announce(link, call, &client, producer)).await;
            }
            continue;
        }
        call.park(0)?;
        if let Some(lite_topic) = client.next_loss() {
            inbound.during(call.room_for_reply(0)).await?;
            let unsubscribe = Some(UnsubscribeLiteCommand { lite_topic });
            call.send(call.reply(&TelemetryCommand { unsubscribe, ..TelemetryCommand::default() }))?;
            continue;
        }
        let command = async { inbound.length(USUAL).await.map(Event::Command) };
        let closing = async {
            link.flow.closing.wait().await;
            Ok(Event::Command(None))
        };
        let check = async {
            checks
                .recv()
                .await
                .map(|(check, charge)| Event::Check(check, charge))
                .map_err(|_| Fault::Cancelled)
        };
        let announce = async {
            client.news.listen().or(rmq_runtime::sleep_until(announce_at)).await;
            Ok(Event::Announce)
        };
        match call.unless_cancelled(closing.or(command).or(check).or(announce)).await?? {
            Event::Command(None) => return Ok(()),
            Event::Command(Some(length)) => {
                let command = inbound.rest(call, length).await?;
                if !call.flow.replies.has_room(0) {
                    call.park(length + STREAM_WINDOW_BYTES)?;
                    inbound.during(call.room_for_reply(0)).await?;
                }
                // The other commands answer questions that are never asked.
                if let TelemetryCommand { settings: Some(settings), .. } = decode(command)? {
                    inbound.during(link.permit(call, METHOD, &needs(&settings))).await?;
                    let settings = inbound.during(answer(front, &client, call.language, settings)).await?;
                    enrolment.replace(front.meters.enrol(logged::with_settings(make, &settings)));
                    _consumer = inbound.during(show_consumer(link, (call, &client), &settings)).await;
                    let settings = Some(settings);
                    call.send(call.reply(&TelemetryCommand {
                        status: Some(Status::ok()),
                        settings,
                        unsubscribe: None,
                    }))?;
                }
            }
            // A Remoting producer's group may have the name of a topic, and send to another.
            Event::Check(check, _)
                if front.checker.is_on() && !client.topics.borrow().contains(&*check.half.topic) => {}
            Event::Check(check, _charge) => inbound.during(ask(front, call, check)).await?,
            Event::Announce => {}
        }
    }
}

fn needs(settings: &Settings) -> Vec<Need<'_>> {
    let published = settings.publishing.iter().flat_map(|publishing| &publishing.topics);
    let subscribed = settings.subscription.iter().flat_map(|subscription| {
        subscription.entries.iter().map(|entry| topic(&entry.topic)).chain([group(&subscription.group)])
    });
    let published = published.map(|topic| Action::Pub.on(access::Resource::Topic(&topic.name)));
    published.chain(subscribed.map(|resource| Action::Sub.on(resource))).collect()
}

async fn show_consumer<B: Backend>(
    link: &Link<B>,
    (call, client): (&Call<'_>, &Rc<Client>),
    settings: &Settings,
) -> Option<B::Seat> {
    let client = client.clone();
    let subscription = settings.subscription.as_ref()?;
    let filters = subscription
        .entries
        .iter()
        .filter_map(|it| Some((check::topic(&it.topic).ok()?, check::expression(&it.filter))));
    let shown = Shown {
        peer: link.peer,
        client_id: &call.client_id,
        language: call.language_name,
        group: check::group(&subscription.group).ok()?,
        is_push: matches!(settings.client_type(), ClientType::PushConsumer | ClientType::LitePushConsumer),
        on_loss: Box::new(move |lite_topic| client.lose_lite_topic(lite_topic)),
        filters: filters.collect(),
    };
    link.front.backend.show_consumer(shown).await
}

fn enlist<B: Backend>(link: &Link<B>, checks: async_channel::Sender<(Check, Charge)>) -> B::Seat {
    let replies = link.flow.replies.clone();
    // A producer that is not reading is left out, and the next check goes to another.
    let on_check = move |check: Check| {
        let bytes = check.half.message.len();
        if replies.has_room(bytes) {
            let _ = checks.try_send((check, replies.charge(bytes)));
        }
    };
    link.front.backend.producer(link.peer, Box::new(on_check))
}

async fn announce<B: Backend>(link: &Link<B>, call: &Call<'_>, client: &Rc<Client>, producer: &B::Seat) {
    let topics = client.topics.borrow().clone();
    let topics = Vec::from_iter(topics.iter().map(|topic| &**topic));
    if let Err(refusal) = link.front.backend.announce(producer, &call.client_id, &topics).await
        && link.front.warnings.allows()
    {
        tracing::warn!(
            "the producer at {} cannot be asked about transactions: {:?}",
            link.peer,
            refusal.message
        );
    }
}

async fn ask<B>(
    front: &Front<B>,
    call: &mut Call<'_>,
    Check { broker, offset, half }: Check,
) -> Result<(), Fault> {
    let Some(message) = deliver::messages(&half.message).next() else { return Ok(()) };
    let topic = Resource { name: half.topic.clone(), ..Resource::default() };
    let mut responses = Responses::new(front, call, &topic);
    responses
        .push_check(message, &TransactionId { position: half.position, offset, broker: &broker }.encode())
        .await;
    call.send(call.raw_reply(responses.bytes))
}

/// The client's settings, with the server's merged in.
async fn answer<B: Backend>(
    front: &Front<B>,
    client: &Client,
    language: Language,
    mut settings: Settings,
) -> Answer<Settings> {
    let kind = settings.client_type();
    let policy = match (&mut settings.publishing, &mut settings.subscription) {
        (Some(publishing), None) => publish(front, client, publishing)?,
        (None, Some(subscription)) => subscribe(front, (client, kind), language, subscription).await?,
        _ => return Err(Status::new(Code::BadRequest, "the settings must either publish or subscribe")),
    };
    Ok(Settings { backoff_policy: Some(policy), metric: Some(Metric { on: false }), ..settings })
}

fn publish<B>(front: &Front<B>, client: &Client, publishing: &mut Publishing) -> Answer<RetryPolicy> {
    for topic in &publishing.topics {
        client.add_topic(check::topic_name(&topic.name)?);
    }
    publishing.max_body_size = front.rules.body_bytes_max as i32;
    publishing.validate_message_type = front.rules.check_message_type;
    Ok(exponential(3, 10, 1000, 2.0))
}

async fn subscribe<B: Backend>(
    front: &Front<B>,
    client: (&Client, ClientType),
    language: Language,
    subscription: &mut Subscription,
) -> Answer<RetryPolicy> {
    let name = &check::group(&subscription.group)?.to_owned();
    for entry in &subscription.entries {
        check::topic(&entry.topic)?;
        front.backend.filter(check::expression(&entry.filter))?;
    }
    let group = match front.backend.group(name).await {
        // Its receives will say so, where the application can hear it.
        Err(refusal) if refusal.code() == Code::ConsumerGroupNotFound => {
            (&SubscriptionGroupConfig::new(name)).into()
        }
        group => group?,
    };
    lite::settle(client, subscription, (name, group.lite.as_ref()), &front.rules)?;
    subscription.fifo = Some(group.is_ordered);
    subscription.receive_batch_size = Some(check::BATCH_MAX as i32);
    subscription.long_polling_timeout = Some(check::WAIT_MAX.into());
    Ok(retry_policy(group, language))
}

fn retry_policy(Group { attempts_max, retry_policy, .. }: Group, language: Language) -> RetryPolicy {
    if retry_policy.kind == RetryPolicyType::Exponential {
        let policy = retry_policy.exponential_retry_policy.unwrap_or_default();
        return exponential(attempts_max, policy.initial, policy.max, policy.multiplier as f32);
    }
    let own = retry_policy.customized_retry_policy.map(|policy| policy.next).filter(|next| !next.is_empty());
    let steps_ms = own.unwrap_or_else(|| RETRY_SECONDS.map(|seconds| seconds * 1000).into());
    // The Node client ignores a list, and would retry at once, or not at all.
    if language == Language::Node {
        return exponential(attempts_max, steps_ms[0], steps_ms[steps_ms.len() - 1], 2.0);
    }
    let customized = Some(CustomizedBackoff { next: steps_ms.into_iter().map(Time::from_millis).collect() });
    RetryPolicy { max_attempts: attempts_max, exponential: None, customized }
}

fn exponential(max_attempts: i32, initial_ms: i64, max_ms: i64, multiplier: f32) -> RetryPolicy {
    let (initial, max) = (Some(Time::from_millis(initial_ms)), Some(Time::from_millis(max_ms)));
    RetryPolicy {
        max_attempts,
        exponential: Some(ExponentialBackoff { initial, max, multiplier }),
        customized: None,
    }
}
