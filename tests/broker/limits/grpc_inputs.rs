//! gRPC calls that are ten times past a limit.

use rmq_wire::grpc::Code;

use super::capped::Capped;
use super::device::sized;
use super::frames::{DATA, Peer};
use super::{KIB, MIB, tenfold};
use crate::remoting::requests::max_offset;
use crate::remoting::{GROUP, TOPIC};

/// What a stream may send before the server has read any of it.
const WINDOW_BYTES: usize = 128 * KIB;
const WINDOW_UPDATE: u8 = 8;

/// A field of Protocol Buffers that has a length.
fn field(number: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let key = if number < 16 { vec![number << 3 | 2] } else { vec![number << 3 | 0x82, 1] };
    [key, sized(bytes.as_ref())].concat()
}

fn resource(number: u8, name: &str) -> Vec<u8> {
    field(number, field(2, name))
}

fn message(system: Vec<u8>, more: Vec<u8>) -> Vec<u8> {
    field(1, [resource(1, TOPIC), field(3, [field(3, "id"), system].concat()), field(4, "x"), more].concat())
}

/// Of a request that claims `length` bytes, and has these.
fn call(peer: &mut Peer, method: &str, length: usize, request: &[u8]) -> Code {
    let (stream, mut room) = (peer.open(method, "peer"), WINDOW_BYTES);
    for part in [&[0], &(length as u32).to_be_bytes()[..], request].concat().chunks(16 * KIB) {
        while room < part.len() {
            let update =
                peer.read_until(|frame| (frame.kind, frame.stream) == (WINDOW_UPDATE, stream)).unwrap();
            room += u32::from_be_bytes(update.payload.try_into().unwrap()) as usize;
        }
        room -= part.len();
        peer.write(DATA, 0, stream, part);
    }
    peer.code(stream)
}

#[test]
fn calls_are_refused_with_their_codes() {
    let (mut broker, mut connection) =
        Capped::start(256, |broker| broker.set("enableTopicMessageTypeCheck", false));
    let properties =
        (0..1280).flat_map(|number| field(2, [field(1, format!("k{number}")), field(2, "v")].concat()));
    let long_property = field(2, [field(1, "k"), field(2, tenfold(16 * KIB))].concat());
    let (group, queue) = (resource(1, GROUP), field(2, resource(1, TOPIC)));
    // One message, for 120 hours.
    let receive = [group.clone(), queue, vec![4 << 3, 1], field(5, [8, 0x80, 0xAF, 0x1A])].concat();
    let acks = [group, resource(2, TOPIC), field(3, field(2, "h")).repeat(10_240)].concat();
    let route = [resource(1, TOPIC), field(2, field(2, field(1, "host")).repeat(640))].concat();
    broker.assert_cheap("gRPC", 12 * MIB, |broker| {
        let mut peer = Peer::connect(broker.grpc_address());
        for (method, limit, code) in [
            ("SendMessage", 4 * MIB, Code::MessageBodyTooLarge),
            ("SyncLiteSubscription", MIB, Code::PayloadTooLarge),
            ("AckMessage", 256 * KIB, Code::PayloadTooLarge),
        ] {
            assert_eq!(call(&mut peer, method, 10 * limit, &[]), code, "{method}");
        }
        for (method, request, code) in [
            ("SendMessage", message(vec![], vec![]).repeat(10_240), Code::PayloadTooLarge),
            ("SendMessage", message(vec![], properties.collect()), Code::MessagePropertiesTooLarge),
            ("SendMessage", message(vec![], long_property), Code::MessagePropertiesTooLarge),
            ("SendMessage", message(field(17, tenfold(63)), vec![]), Code::IllegalMessageGroup),
            ("SendMessage", message(field(3, tenfold(KIB)), vec![]), Code::IllegalMessageId),
            ("SendMessage", message(field(8, tenfold(KIB)), vec![]), Code::BadRequest),
            ("SendMessage", message(field(21, tenfold(64)), vec![]), Code::IllegalLiteTopic),
            ("ReceiveMessage", receive, Code::IllegalInvisibleTime),
            ("AckMessage", acks, Code::BadRequest),
            ("QueryRoute", route, Code::IllegalAccessPoint),
        ] {
            assert_eq!(call(&mut peer, method, request.len(), &request), code, "{method}");
        }
        peer.open("Heartbeat", &tenfold(16 * KIB));
        peer.wait_for_close();
    });
    assert_eq!([0, 1, 2, 3].map(|queue| connection.ok(&max_offset(queue)).number("offset")), [0; 4]);
}
