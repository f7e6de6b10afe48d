//! CONNECT and CONNACK.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use mqtt_proto::Protocol;
use mqtt_proto::v5::{
    Connack, ConnackProperties, Connect, ConnectReasonCode as Code, DisconnectReasonCode as Reason, LastWill,
    Packet, PublishProperties,
};
use rmq_broker::BrokerError;
use rmq_broker::mqtt::{Hello, Letter, Will, topic};
use rmq_guard::access::{Cause, Denial};

use super::access::Access;
use super::inbox::Inbox;
use super::packet::{self, CONTROL_BYTES_MAX, Frame, Version};
use super::pipe::Pipe;
use super::publish::ALIASES_MAX;
use super::{Client, End, properties};

/// From the socket's opening.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Among the flags of a CONNECT.
const WILL_OPTIONS: u8 = 0x38;
const CLIENT_ID_BYTES_MAX: usize = 512;

pub(super) struct Refusal(Code, String);

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        let is_wrong = matches!(denial.cause, Cause::UnknownKey | Cause::WrongSignature);
        Self(if is_wrong { Code::BadUserNameOrPassword } else { Code::NotAuthorized }, denial.to_string())
    }
}

impl From<BrokerError> for Refusal {
    fn from(error: BrokerError) -> Self {
        let code = match error {
            BrokerError::NotMaster => Code::UseAnotherServer,
            BrokerError::Forbidden(_) => Code::NotAuthorized,
            BrokerError::StateFull(_) => Code::QuotaExceeded,
            _ => Code::ServerUnavailable,
        };
        Self(code, error.to_string())
    }
}

impl From<End> for Refusal {
    fn from(end: End) -> Self {
        match end {
            End::Fault(reason, cause) => {
                Self(Code::from_u8(reason as u8).unwrap_or(Code::UnspecifiedError), cause)
            }
            End::Closed | End::Left(_) => Self(Code::UnspecifiedError, String::new()),
        }
    }
}

pub(super) async fn greet<'a>(
    pipe: &'a Pipe<'a>,
    inbox: &mut Inbox,
    is_websocket: bool,
) -> Result<Client<'a>, End> {
    let read = async {
        if is_websocket {
            pipe.upgrade(&mut inbox.stash).await?;
        }
        let take = |bytes: &[u8]| {
            let frame = Frame::first(bytes, CONTROL_BYTES_MAX).ok().flatten().expect("a whole packet");
            (frame.length, frame.connect_head().map(|head| read_connect(frame, head)))
        };
        inbox
            .next(pipe, CONTROL_BYTES_MAX, take)
            .await?
            .ok_or_else(|| End::violation("its first packet is no CONNECT of MQTT"))
    };
    let given_up = async {
        pipe.connection.finishing().or(rmq_runtime::sleep(CONNECT_TIMEOUT)).await;
        Err(End::Closed)
    };
    let (version, connect) = read.or(given_up).await?;
    let packet_bytes_max = connect.as_ref().ok().and_then(|it| it.properties.max_packet_size);
    let packet_bytes_max = packet_bytes_max.map_or(usize::MAX, |bytes| bytes as usize);
    let admitted = async { admit(pipe, version, connect?, packet_bytes_max).await };
    admitted.await.map_err(|Refusal(code, cause)| {
        let (mut connack, mut bytes) = (Connack::new(false, code), Vec::new());
        connack.properties.reason_string = packet::reason_text(&cause, packet_bytes_max);
        version.write(&mut bytes, &connack.into());
        pipe.send(bytes);
        End::Fault(Reason::from_u8(code as u8).unwrap_or(Reason::UnspecifiedError), cause)
    })
}

pub(super) fn read_connect(frame: Frame, [level, flags]: [u8; 2]) -> (Version, Result<Connect, Refusal>) {
    let version = if level == 5 { Version::Five } else { Version::Three };
    let connect = match frame.decode(version) {
        _ if !(3..=5).contains(&level) => Err(Refusal(
            Code::UnsupportedProtocolVersion,
            format!("it speaks MQTT's level {level}; use 3.1.1 or 5"),
        )),
        Ok(Packet::Connect(it)) if it.last_will.is_none() && flags & WILL_OPTIONS != 0 => {
            Err(End::malformed("its CONNECT has a QoS or a retain flag for a will, and no will").into())
        }
        Ok(Packet::Connect(it))
            if version == Version::Three && it.username.is_none() && it.password.is_some() =>
        {
            Err(End::malformed("its CONNECT has a password, and no user name").into())
        }
        Ok(Packet::Connect(connect)) => Ok(connect),
        Ok(_) => unreachable!("its first byte is that of a CONNECT"),
        Err(end) => Err(end.into()),
    };
    (version, connect)
}

async fn admit<'a>(
    pipe: &'a Pipe<'a>,
    version: Version,
    connect: Connect,
    packet_bytes_max: usize,
) -> Result<Client<'a>, Refusal> {
    let (connection, asked) = (pipe.connection, &connect.properties);
    if asked.auth_method.is_some() {
        return Err(Refusal(
            Code::BadAuthMethod,
            "AUTH is not supported; give a user name and a password".into(),
        ));
    }
    if asked.receive_max == Some(0) || packet_bytes_max == 0 || asked.auth_data.is_some() {
        return Err(
            End::violation("its CONNECT has a limit of 0, or authentication data without a method").into()
        );
    }
    let (user, password) = (connect.username.as_deref(), connect.password.as_deref());
    let access = Access::prove(connection, user.unwrap_or_default(), password.unwrap_or_default())?;
    let client = client_id(&connect, version)?;
    let will = connect.last_will.map(|will| read_will(will, &client, connection.peer)).transpose()?;
    will.iter().try_for_each(|will| access.allow_send(topic::parent_of(&will.letter.topic)))?;
    let (user, may_take_any) = {
        let visitor = access.visitor();
        (
            visitor.name().to_owned(),
            visitor.caller.is_super() || !connection.site.warden.settings().authenticates,
        )
    };
    let expiry_seconds = asked.session_expiry_interval.unwrap_or(0);
    let hello = Hello {
        client: client.clone(),
        user,
        may_take_any,
        clean_start: connect.clean_start,
        expiry_seconds,
        will: will.map(Arc::new),
        flights_max: asked.receive_max.unwrap_or(u16::MAX).into(),
        protocol: match connect.protocol {
            Protocol::V310 => "3.1",
            Protocol::V311 => "3.1.1",
            Protocol::V500 => "5",
        },
    };
    let (link, is_present) = connection.site.core.mqtt_connect(connection.peer, hello).await?;
    // One that is denied stays in the session, and is sent nothing.
    link.filters().iter().for_each(|filter| _ = access.allow_subscription(filter));
    let (aliases, resume_at, paced_count_max, turns, fault, has_failed, failed) = Default::default();
    let admitted = Client {
        connection,
        pipe,
        link,
        access,
        version,
        packet_bytes_max,
        wants_reasons: asked.request_problem_info != Some(false),
        is_lasting: expiry_seconds > 0,
        silence_max: (connect.keep_alive > 0)
            .then(|| Duration::from_millis(u64::from(connect.keep_alive) * 1500)),
        aliases,
        resume_at,
        paced_count_max,
        turns,
        fault,
        has_failed,
        failed,
    };
    let properties = ConnackProperties {
        assigned_client_id: connect.client_id.is_empty().then_some(client),
        max_packet_size: Some(admitted.publish_bytes_max() as u32),
        topic_alias_max: Some(ALIASES_MAX),
        ..Default::default()
    };
    // In MQTT 3.1 that bit is reserved.
    let session_present = is_present && connect.protocol != Protocol::V310;
    admitted.send(&Connack { session_present, reason_code: Code::Success, properties }.into());
    Ok(admitted)
}

fn client_id(connect: &Connect, version: Version) -> Result<Arc<str>, Refusal> {
    let cause = match &*connect.client_id {
        "" if connect.clean_start || version == Version::Five => {
            return Ok(format!("auto-{:032x}", fastrand::u128(..)).into());
        }
        "" => "a session that is to last needs a client id; give one".into(),
        id if id.len() > CLIENT_ID_BYTES_MAX || id.contains(topic::is_forbidden) => {
            format!(
                "a client id has at most {CLIENT_ID_BYTES_MAX} bytes, and no control character; change it"
            )
        }
        _ => return Ok(connect.client_id.clone()),
    };
    Err(Refusal(Code::ClientIdentifierNotValid, cause))
}

fn read_will(will: LastWill, client: &str, born_host: std::net::SocketAddr) -> Result<Will, Refusal> {
    topic::check_topic(&will.topic_name)
        .map_err(|error| Refusal(Code::TopicNameInvalid, error.to_string()))?;
    let asked = will.properties;
    let extra = properties::to_extra(PublishProperties {
        payload_is_utf8: asked.payload_is_utf8,
        response_topic: asked.response_topic,
        correlation_data: asked.correlation_data,
        user_properties: asked.user_properties,
        content_type: asked.content_type,
        ..Default::default()
    })?;
    let letter = Letter {
        topic: will.topic_name.to_string().into(),
        body: will.payload.to_vec().into(),
        qos: packet::qos(will.qos),
        retain: will.retain,
        client: client.to_owned().into(),
        expiry_seconds: asked.message_expiry_interval,
        extra: extra.into(),
    };
    Ok(Will { letter, delay_seconds: asked.delay_interval.unwrap_or(0), born_host })
}
