//! SUBSCRIBE and UNSUBSCRIBE.

use std::sync::Arc;

use mqtt_proto::v5::{
    DisconnectReasonCode as Reason, Packet, RetainHandling, Suback, Subscribe, SubscribeReasonCode as Code,
    Unsuback, Unsubscribe, UnsubscribeReasonCode,
};
use rmq_broker::BrokerError;
use rmq_broker::mqtt::topic::{self, TopicError};
use rmq_broker::mqtt::{Options, SendRetained, Wish};

use super::{Client, End, packet};

const GRANTED: [Code; 3] = [Code::GrantedQoS0, Code::GrantedQoS1, Code::GrantedQoS2];

impl Client<'_> {
    pub(super) async fn change_subscriptions(&self, packet: Packet) -> Result<(), End> {
        match packet {
            _ if self.has_failed.get() => Ok(()),
            Packet::Subscribe(subscribe) => self.subscribe(subscribe).await,
            Packet::Unsubscribe(unsubscribe) => self.unsubscribe(unsubscribe).await,
            _ => unreachable!("only these two are held"),
        }
    }

    async fn subscribe(&self, Subscribe { pid, properties, topics }: Subscribe) -> Result<(), End> {
        let identifier = properties.subscription_id.map(|id| id.value());
        if identifier == Some(0) {
            return Err(End::violation("a subscription identifier is 0"));
        }
        self.access.refresh();
        let (mut wishes, mut codes, mut cause) = (Vec::new(), Vec::new(), None);
        for (filter, asked) in topics {
            if asked.no_local && topic::is_shared(&filter) {
                return Err(End::violation("a shared subscription cannot be No Local"));
            }
            let wish = Wish {
                filter: Arc::from(&*filter),
                options: Options {
                    qos: packet::qos(asked.max_qos),
                    no_local: asked.no_local,
                    retain_as_published: asked.retain_as_published,
                    identifier: identifier.unwrap_or(0),
                },
                retained: match asked.retain_handling {
                    RetainHandling::SendAtSubscribe => SendRetained::Always,
                    RetainHandling::SendAtSubscribeIfNotExist => SendRetained::IfNew,
                    RetainHandling::DoNotSend => SendRetained::Never,
                },
            };
            let screened = match topic::check_filter(&filter) {
                Ok(()) => self.screen_filter(&filter),
                Err(error @ TopicError::TooLong) => Err((Code::TopicFilterInvalid, error.to_string())),
                Err(error) => return Err(End::Fault(Reason::MalformedPacket, error.to_string())),
            };
            match screened {
                Ok(()) => {
                    codes.push(GRANTED[wish.granted() as usize]);
                    wishes.push(wish);
                }
                Err((code, why)) => {
                    codes.push(code);
                    cause = Some(why);
                }
            }
        }
        if !wishes.is_empty()
            && let Err(error) = self.link.subscribe(wishes).await
        {
            let code = if matches!(error, BrokerError::StateFull(_)) {
                Code::QuotaExceeded
            } else {
                Code::UnspecifiedError
            };
            codes.iter_mut().filter(|code| GRANTED.contains(code)).for_each(|granted| *granted = code);
            cause = Some(error.to_string());
        }
        let room = self.packet_bytes_max.saturating_sub(codes.len());
        let mut suback = Suback::new(pid, codes);
        suback.properties.reason_string =
            cause.filter(|_| self.wants_reasons).and_then(|cause| packet::reason_text(&cause, room));
        self.send(&suback.into());
        Ok(())
    }

    fn screen_filter(&self, written: &str) -> Result<(), (Code, String)> {
        self.access
            .allow_subscription(written)
            .map_err(|denial| (Code::NotAuthorized, denial.to_string()))?;
        let parent = topic::parent_of_filter(topic::unshared(written));
        let paced = self.access.pace(&self.connection.site.core.catalog(), parent.unwrap_or_default(), true);
        paced.map(drop).map_err(|exceeded| (Code::QuotaExceeded, exceeded.to_string()))
    }

    async fn unsubscribe(&self, Unsubscribe { pid, topics, .. }: Unsubscribe) -> Result<(), End> {
        let filters = Vec::from_iter(topics.iter().map(|filter| Arc::from(&**filter)));
        let code = |existed| match existed {
            true => UnsubscribeReasonCode::Success,
            false => UnsubscribeReasonCode::NoSubscriptionExisted,
        };
        let codes = self.link.unsubscribe(&filters).await?.into_iter().map(code);
        self.send(&Unsuback::new(pid, codes.collect()).into());
        Ok(())
    }
}
