use mqtt_proto::v5::{self, Packet, PublishProperties, UserProperty};
use mqtt_proto::{QosPid, v3};
use rmq_broker::mqtt::{Letter, Parcel, Qos};

use super::packet::{Frame, Version};
use super::websocket::{self, Unframer};
use super::{connect, properties};

fn sample_properties() -> PublishProperties {
    let pair = |value: &str| UserProperty { name: "k".into(), value: value.into() };
    PublishProperties {
        payload_is_utf8: Some(true),
        response_topic: Some("back".try_into().unwrap()),
        correlation_data: Some(vec![0, 1, 2].into()),
        user_properties: vec![pair("2"), pair("1")],
        content_type: Some("text".into()),
        ..Default::default()
    }
}

fn parcel(body: &[u8], extra: String) -> Parcel<'_> {
    let (topic, body, extra) = ("a/b".into(), body.into(), extra.into());
    let letter = Letter { topic, body, qos: Qos::ExactlyOnce, retain: true, extra, ..Letter::default() };
    Parcel { letter, id: 300, is_duplicate: true, subscription: 0 }
}

fn written(version: Version, parcel: &Parcel) -> Vec<u8> {
    let mut bytes = Vec::new();
    version.write_publish(&mut bytes, parcel);
    assert_eq!(bytes.len(), version.publish_length(parcel));
    bytes
}

#[test]
fn our_publish_is_the_codecs_in_both_directions() {
    for length in [0, 120, 121, 20_000] {
        let body = vec![b'x'; length];
        let mut parcel = parcel(&body, properties::to_extra(sample_properties()).unwrap());
        (parcel.subscription, parcel.letter.expiry_seconds) = (70_000, Some(5));
        let (qos_pid, topic) = (QosPid::Level2(300.try_into().unwrap()), || "a/b".try_into().unwrap());
        let properties = PublishProperties {
            subscription_id: 70_000.try_into().ok(),
            message_expiry_interval: Some(5),
            ..sample_properties()
        };
        let new = v5::Publish {
            dup: true,
            retain: true,
            properties,
            ..v5::Publish::new(qos_pid, topic(), body.clone().into())
        };
        let old = v3::Publish {
            dup: true,
            retain: true,
            ..v3::Publish::new(qos_pid, topic(), body.clone().into())
        };
        for (version, bytes) in
            [(Version::Five, Packet::from(new).encode()), (Version::Three, v3::Packet::from(old).encode())]
        {
            let bytes = bytes.unwrap().as_ref().to_vec();
            assert_eq!(written(version, &parcel), bytes);
            let read = Frame::first(&bytes, usize::MAX).unwrap().unwrap().publish(version).unwrap();
            assert_eq!(
                (read.topic, read.id, read.qos, read.retain, read.payload),
                ("a/b", 300, Qos::ExactlyOnce, true, &*body)
            );
            assert!(Frame::first(&bytes[..bytes.len() - 1], usize::MAX).unwrap().is_none());
            assert!(Frame::first(&bytes, bytes.len() - 1).is_err());
        }
    }
}

#[test]
fn mqtt_3_has_one_code_for_every_refused_subscription() {
    use v5::SubscribeReasonCode::*;
    let (suback, mut bytes) =
        (v5::Suback::new(3.try_into().unwrap(), vec![NotAuthorized, GrantedQoS2]), Vec::new());
    Version::Three.write(&mut bytes, &suback.into());
    assert_eq!(bytes, [0x90, 4, 0, 3, 0x80, 2]);
}

#[test]
fn a_producers_properties_reach_a_device_only_if_it_can_read_them() {
    let user_properties =
        |extra: &str| properties::of_parcel(&parcel(b"", extra.into())).unwrap().user_properties;
    assert_eq!(
        user_properties("extData\u{1}{\"k\":\"v\"}"),
        [UserProperty { name: "k".into(), value: "v".into() }]
    );
    for junk in [
        "extData\u{1}[1]",
        "extData\u{1}{\"k\":\"\\u0000\"}",
        "mqttProperties\u{1}/w==",
        "mqttProperties\u{1}?",
    ] {
        assert_eq!(user_properties(junk), [], "{junk}");
    }
}

#[test]
fn no_change_to_a_packet_makes_its_reader_panic() {
    let (id, filter) = (7.try_into().unwrap(), || "$share/g/a/+".try_into().unwrap());
    let mut will = v5::LastWill::new(mqtt_proto::QoS::Level1, "w".try_into().unwrap(), vec![1].into());
    will.properties.user_properties = sample_properties().user_properties;
    let mut subscribe =
        v5::Subscribe::new(id, vec![(filter(), v5::SubscriptionOptions::new(mqtt_proto::QoS::Level1))]);
    subscribe.properties.subscription_id = 200.try_into().ok();
    let packets: [Packet; 5] = [
        v5::Connect { last_will: Some(will), username: Some("u".into()), ..v5::Connect::new("c".into(), 9) }
            .into(),
        subscribe.into(),
        v5::Unsubscribe::new(id, vec![filter()]).into(),
        super::packet::refusal(
            super::packet::PUBREC,
            7,
            v5::PubackReasonCode::QuotaExceeded,
            Some("why".into()),
        ),
        v5::Disconnect::new(v5::DisconnectReasonCode::DisconnectWithWillMessage).into(),
    ];
    let mut samples =
        vec![written(Version::Five, &parcel(b"x", properties::to_extra(sample_properties()).unwrap()))];
    for packet in packets {
        samples.push(packet.encode().unwrap().as_ref().to_vec());
        let frame = Frame::first(samples.last().unwrap(), 0).unwrap().unwrap();
        assert_eq!(frame.decode(Version::Five).unwrap(), packet);
    }
    let (random, mut whole_count) = (&mut fastrand::Rng::with_seed(3), 0);
    for _ in 0..60_000 {
        let mut bytes = samples[random.usize(..samples.len())].clone();
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..bytes.len());
            bytes[place] = if random.bool() { random.u8(..) } else { random.u8(..12) };
        }
        let Ok(Some(frame)) = Frame::first(&bytes, 1 << 10) else { continue };
        whole_count += 1;
        let _ = frame.connect_head().map(|head| connect::read_connect(frame, head));
        for version in [Version::Three, Version::Five] {
            let _ = frame.decode(version);
            let _ = frame
                .publish(version)
                .and_then(|it| properties::decode(it.properties))
                .and_then(properties::to_extra);
        }
    }
    assert!(whole_count > 30_000);
}

fn masked(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    let (mask, length) = ([1, 2, 3, 4], payload.len() as u16);
    let length =
        if length < 126 { vec![0x80 | length as u8] } else { [&[0xFE][..], &length.to_be_bytes()].concat() };
    let payload = Vec::from_iter(payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key));
    [&[first_byte][..], &length, &mask, &payload].concat()
}

#[test]
fn websocket_frames_give_the_same_bytes_however_they_are_cut() {
    let data = Vec::from_iter((0..=255).cycle().take(300));
    let frames =
        [(0x02, &data[..7]), (0x89, b"ping"), (0x00, b""), (0x80, &data[7..]), (0x88, b""), (0x82, b"late")];
    let stream = frames.map(|(first_byte, payload)| masked(first_byte, payload)).concat();
    for piece_bytes in (1..20).chain([stream.len()]) {
        let (mut unframer, mut out) = (Unframer::default(), Vec::new());
        stream.chunks(piece_bytes).for_each(|piece| unframer.feed(piece, &mut out).unwrap());
        assert_eq!((&out, unframer.ping.as_deref(), unframer.is_closed), (&data, Some(&b"ping"[..]), true));
    }
    for illegal in [masked(0x81, b"text"), masked(0x89, &[0; 126]), masked(0xC2, b"x"), vec![0x82, 1, 0]] {
        assert!(Unframer::default().feed(&illegal, &mut Vec::new()).is_err());
    }
}

#[test]
fn an_upgrade_needs_the_subprotocol() {
    let request = |protocols: &str| {
        let head = "GET /any HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13";
        format!(
            "{head}\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Protocol: {protocols}\r\n\r\n"
        )
    };
    let good = request("chat, mqtt");
    let (length, answer) = websocket::upgrade(good.as_bytes()).unwrap().unwrap();
    let answer = String::from_utf8(answer).unwrap();
    assert!(
        length == good.len()
            && answer.contains("s3pPLMBiTxaQ9kYGzzhZRbK+xOo=")
            && answer.contains(": mqtt\r\n")
    );
    assert!(websocket::upgrade(&good.as_bytes()[..length - 1]).unwrap().is_none());
    assert!(websocket::upgrade(request("chat").as_bytes()).is_err());
}
