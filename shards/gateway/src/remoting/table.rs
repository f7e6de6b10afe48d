//! Every request that a broker serves, with what its caller must be allowed. One cannot be added without that.
//!
//! A new request needs its code in `rmq_wire::code`, its handler, and a line here. A few kinds need one line more:
//!
//! | If it | Name it in |
//! |---|---|
//! | Needs the master | `follower::need`, or a follower serves it too |
//! | Names a queue or an offset that a static topic must translate | `logical::dispatch` |
//! | Builds a large reply | [`LISTINGS`] |
//! | Is to pass through the stand-alone proxy | `proxy/relay/requests.rs` |

use rmq_broker::BrokerError;
use rmq_guard::access::Action::*;
use rmq_wire::code::request::*;
use rmq_wire::code::response;

use super::inspect::{connections, lite, progress, runtime, status};
use super::permission::Permission::{self, *};
use super::reply::{Outcome, Refusal, Reply};
use super::{
    Request, Session, admin, clients, follower, listing, logical, lookup, needs, nodes, offsets, pop,
    pop_assignment, pop_receipts, pull, quotas, replicas, request_reply, reset, settings, users, waits,
};

macro_rules! requests {
    ($session:ident, $request:ident; $($codes:pat => $permission:expr, $handler:expr;)+) => {
        /// `None` for a code that is not served.
        pub(super) fn permission(code: i32) -> Option<Permission> {
            match code {
                $($codes => Some($permission),)+
                _ => None,
            }
        }

        pub(super) async fn dispatch($session: Session<'_>, $request: &Request) -> Outcome {
            match widened($request.code, $request.encoding) {
                $($codes => $handler,)+
                code => Err(not_supported(code)),
            }
        }
    };
}

pub(super) fn not_supported(code: i32) -> Refusal {
    Refusal::new(response::REQUEST_CODE_NOT_SUPPORTED, format!("request code {code} is not supported"))
}

// Most are boxed, since every pull and ack would otherwise carry the largest of these futures.
requests! {
    session, request;

    // A master's sends take a shorter way, through `send`.
    SEND_MESSAGE | SEND_MESSAGE_V2 | SEND_BATCH_MESSAGE => Has(needs::send), Err(BrokerError::NotMaster.into());
    SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => Has(needs::send), Box::pin(request_reply::reply(session, request)).await;

    PULL_MESSAGE | LITE_PULL_MESSAGE => Has(needs::consume), pull::pull(session, request).await;
    POP_MESSAGE => Has(needs::consume), Box::pin(pop::receive(session, request)).await;
    PEEK_MESSAGE => Has(needs::consume), Box::pin(pop::peek(session, request)).await;
    NOTIFICATION => Has(needs::consume), Box::pin(pop::notification(session, request)).await;
    POLLING_INFO => Has(needs::see_progress), Box::pin(pop::polling_info(session, request)).await;
    ACK_MESSAGE => Has(needs::consume), pop_receipts::ack(session, request).await;
    BATCH_ACK_MESSAGE => Has(needs::batch_ack), Box::pin(pop_receipts::batch_ack(session, request)).await;
    CHANGE_MESSAGE_INVISIBLETIME => Has(needs::consume), Box::pin(pop_receipts::change_invisible_time(session, request)).await;
    POP_LITE_TOPICS => Has(needs::consume), Box::pin(pop::receive(session, request)).await;
    AWAIT_LITE_TOPICS => Has(needs::consume), Box::pin(pop::notification(session, request)).await;
    SYNC_LITE_TOPICS => Has(needs::consume), Box::pin(pop::sync_lite(session, request)).await;
    QUERY_ASSIGNMENT => Has(needs::assignment), Box::pin(pop_assignment::query(session, request)).await;
    SET_MESSAGE_REQUEST_MODE => Has(needs::request_mode), Box::pin(pop_assignment::set_mode(session, request)).await;

    QUERY_CONSUMER_OFFSET => Has(needs::see_progress), Box::pin(offsets::group_offset(session, request)).await;
    UPDATE_CONSUMER_OFFSET => Has(needs::move_progress), offsets::commit(session, request).await;
    GET_MIN_OFFSET | GET_MAX_OFFSET => Has(needs::see_topic), Box::pin(offsets::bound(session, request)).await;
    SEARCH_OFFSET_BY_TIMESTAMP => Has(needs::see_topic), Box::pin(offsets::at_time(session, request)).await;
    GET_EARLIEST_MSG_STORETIME => Has(needs::see_topic), Box::pin(offsets::earliest_time(session, request)).await;

    CONSUMER_SEND_MSG_BACK => OnMessage(&needs::SEND_BACK), Box::pin(waits::send_back(session, request)).await;
    END_TRANSACTION => OnMessage(&needs::VERDICT), Box::pin(waits::end_transaction(session, request)).await;
    RESUME_CHECK_HALF_MESSAGE => OnMessage(&needs::RESUME), Box::pin(waits::resume_checks(session, request)).await;
    REDRIVE_DEAD_LETTERS => Has(super::redrive::needs), Box::pin(super::redrive::redrive(session, request)).await;
    RECALL_MESSAGE => Has(needs::recall), Box::pin(waits::recall(session, request)).await;

    QUERY_MESSAGE => Has(needs::look_up), Box::pin(lookup::by_key(session, request)).await;
    VIEW_MESSAGE_BY_ID => OnMessage(&needs::VIEW), Box::pin(lookup::by_position(session, request)).await;

    HEART_BEAT => Has(needs::heartbeat), Box::pin(clients::heartbeat(session, request)).await;
    // These two concern only the caller's own connection and text.
    UNREGISTER_CLIENT => AnyUser, Box::pin(clients::unregister(session, request)).await;
    CHECK_CLIENT_CONFIG => AnyUser, clients::check_config(session, request);
    GET_CONSUMER_LIST_BY_GROUP => Has(needs::see_members), clients::consumer_list(session, request);
    LOCK_BATCH_MQ => Has(needs::lock), Box::pin(clients::lock(session, request)).await;
    UNLOCK_BATCH_MQ => Has(needs::lock), Box::pin(clients::unlock(session, request)).await;

    UPDATE_AND_CREATE_TOPIC => Has(needs::put_topic), Box::pin(admin::put_topic(session, request)).await;
    UPDATE_AND_CREATE_STATIC_TOPIC => Has(needs::put_topic), Box::pin(logical::put_topic(session, request)).await;
    GET_TOPIC_CONFIG => Has(needs::see_topic), admin::topic(session, request);
    GET_ALL_TOPIC_CONFIG => Has(needs::list_topics), Box::pin(listing::topics(session, request)).await;
    DELETE_TOPIC_IN_BROKER => Has(needs::delete_topic), Box::pin(admin::delete_topic(session, request)).await;
    UPDATE_AND_CREATE_SUBSCRIPTIONGROUP => Has(needs::put_group), Box::pin(admin::put_group(session, request)).await;
    GET_SUBSCRIPTIONGROUP_CONFIG => Has(needs::see_group), Box::pin(admin::group(session, request)).await;
    GET_ALL_SUBSCRIPTIONGROUP_CONFIG => Has(needs::list_groups), Box::pin(listing::groups(session, request)).await;
    DELETE_SUBSCRIPTIONGROUP => Has(needs::delete_group), Box::pin(admin::delete_group(session, request)).await;

    UPDATE_AND_CREATE_TOPIC_LIST => Has(needs::put_topics), Box::pin(admin::put_topics(session, request)).await;
    UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST => Has(needs::put_groups), Box::pin(admin::put_groups(session, request)).await;
    INVOKE_BROKER_TO_RESET_OFFSET => Has(needs::reset), Box::pin(reset::reset(session, request)).await;

    GET_TOPIC_STATS_INFO => Has(needs::see_topic), Box::pin(progress::of_topic(session, request)).await;
    GET_CONSUME_STATS => Has(needs::see_lag), Box::pin(progress::of_group(session, request)).await;
    GET_BROKER_CONSUME_STATS => OnCluster(Get), Box::pin(progress::of_all_groups(session, request)).await;
    QUERY_CONSUME_TIME_SPAN => Has(needs::see_group_in_topic), Box::pin(progress::in_time(session, request)).await;
    QUERY_TOPIC_CONSUME_BY_WHO => Has(needs::see_readers), Box::pin(progress::groups_of_topic(session, request)).await;
    QUERY_TOPICS_BY_CONSUMER => Has(needs::see_group), Box::pin(progress::topics_of_group(session, request)).await;
    QUERY_CONSUME_QUEUE => Has(needs::see_index), Box::pin(progress::index(session, request)).await;

    GET_BROKER_LITE_INFO => OnCluster(Get), Box::pin(lite::of_broker(session)).await;
    GET_PARENT_TOPIC_INFO => Has(needs::see_readers), Box::pin(lite::of_parent(session, request)).await;
    GET_LITE_TOPIC_INFO => Has(needs::see_lite_topic), Box::pin(lite::of_lite_topic(session, request)).await;
    GET_LITE_CLIENT_INFO => Has(needs::see_lite_group), Box::pin(lite::of_client(session, request)).await;
    GET_LITE_GROUP_INFO => Has(needs::see_lite_group), Box::pin(lite::of_group(session, request)).await;
    TRIGGER_LITE_DISPATCH => Has(needs::stir_group), Box::pin(lite::trigger_dispatch(session, request)).await;

    GET_CONSUMER_CONNECTION_LIST => Has(needs::see_members), Box::pin(connections::consumers(session, request)).await;
    QUERY_SUBSCRIPTION_BY_CONSUMER => Has(needs::see_group), connections::subscription_of_group(session, request);
    GET_PRODUCER_CONNECTION_LIST => OnCluster(Get), Box::pin(connections::producers(session, request)).await;
    GET_ALL_PRODUCER_INFO => OnCluster(Get), Box::pin(connections::all_producers(session)).await;
    GET_CONSUMER_RUNNING_INFO => Has(needs::inspect_consumer), Box::pin(connections::running_info(session, request)).await;
    CONSUME_MESSAGE_DIRECTLY => OnMessage(&needs::CONSUME_DIRECTLY), Box::pin(connections::consume_directly(session, request)).await;

    GET_BROKER_CONFIG => OnCluster(Get), Box::pin(settings::show(session)).await;
    UPDATE_BROKER_CONFIG => OnCluster(Update), Box::pin(settings::change(session, request)).await;
    CLEAN_EXPIRED_CONSUMEQUEUE | CLEAN_UNUSED_TOPIC | DELETE_EXPIRED_COMMITLOG => OnCluster(Update), Box::pin(settings::clean_up(session, request)).await;
    GET_BROKER_RUNTIME_INFO => OnCluster(Get), Box::pin(status::show(session)).await;
    VIEW_BROKER_STATS_DATA => OnCluster(Get), Box::pin(runtime::statistic(session, request)).await;
    GET_SYSTEM_TOPIC_LIST_FROM_BROKER => Has(needs::list_topics), runtime::system_topics(session);

    AUTH_CREATE_USER | AUTH_UPDATE_USER | AUTH_DELETE_USER => OnUsers(Update), Box::pin(users::edit(session, request)).await;
    AUTH_CREATE_ACL | AUTH_UPDATE_ACL | AUTH_DELETE_ACL => OnUsers(Update), Box::pin(users::edit(session, request)).await;
    AUTH_GET_USER => OnUsers(Get), users::user(session, request);
    AUTH_GET_ACL => OnUsers(Get), users::acl(session, request);
    AUTH_LIST_USER => OnUsers(Get), Box::pin(users::list_users(session, request)).await;
    AUTH_LIST_ACL => OnUsers(Get), Box::pin(users::list_acls(session, request)).await;
    UPDATE_QUOTA => OnCluster(Update), Box::pin(quotas::edit(session, request)).await;
    LIST_QUOTAS => OnCluster(Get), Box::pin(quotas::list(session)).await;

    GET_BROKER_HA_STATUS => OnCluster(Get), Box::pin(replicas::status(session)).await;
    GET_BROKER_EPOCH_CACHE => OnCluster(Get), Box::pin(replicas::epochs(session)).await;
    HAND_BACK => Peer, Box::pin(follower::take_back(session, request)).await;
    APPEND_AUDIT => Peer, Box::pin(nodes::append_audit(session, request)).await;
    CHECK_CALLER => Node, nodes::check_caller(session, request);
    // It has taken effect as it was read, before the requests that follow it.
    STAND_FOR => Node, Ok(Reply::Done);
    // Only a follower heeds it.
    RELAYED_CLIENT => Peer, Ok(Reply::Done);
    // A broker asks the name servers for its group's members itself.
    NOTIFY_MIN_BROKER_ID_CHANGE => Peer, Ok(Reply::Done);
}

/// These are dear to build, and only a reply's memory holds back a client that asks without end. So a one-way one is dropped.
pub(super) const LISTINGS: &[i32] = &[
    GET_TOPIC_STATS_INFO,
    GET_CONSUME_STATS,
    GET_BROKER_CONSUME_STATS,
    QUERY_CONSUME_TIME_SPAN,
    GET_ALL_PRODUCER_INFO,
    GET_ALL_TOPIC_CONFIG,
    GET_ALL_SUBSCRIPTIONGROUP_CONFIG,
    AUTH_LIST_USER,
    AUTH_LIST_ACL,
    LIST_QUOTAS,
];
