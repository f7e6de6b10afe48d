//! The way back to one client: the proxy's own answers, and what the brokers ask of it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use rmq_wire::frame::{Encoding, Frame, FrameWriter};

use crate::grpc::flow::Flow;
use crate::memory::Pools;
use crate::meters::{Response, Visit};
use crate::proxy::Commons;
use crate::proxy::line::{Line, Lines};
use crate::proxy::pipe::Pipe;

/// Past this the oldest is forgotten, and its broker times out.
const QUESTIONS_MAX: usize = 1024;

pub(super) struct Client {
    pub pipe: Pipe,
    /// Brokers number their requests each for itself, so those that want an answer are numbered anew.
    questions: RefCell<VecDeque<Question>>,
    last_opaque: Cell<i32>,
}

struct Question {
    opaque: i32,
    line: Weak<Line>,
    brokers_opaque: i32,
}

/// What an answer needs to know of its request.
pub(super) struct Asker {
    pub visit: Visit,
    pub opaque: i32,
    pub encoding: Encoding,
    pub one_way: bool,
}

impl Client {
    pub fn new(pools: &Pools) -> Rc<Self> {
        let flow = Flow::new(pools);
        let replies = flow.replies.clone();
        Rc::new(Self {
            pipe: Pipe::new(flow, &replies),
            questions: RefCell::default(),
            last_opaque: Cell::new(0),
        })
    }

    pub fn lines(self: &Rc<Self>, commons: &Rc<Commons>) -> Lines {
        let client = self.clone();
        let on_request = move |line: &Rc<Line>, frame: &Frame, bytes: &[u8]| client.ask(line, frame, bytes);
        Lines::new(commons, Some(Rc::new(on_request)))
            .charged_to(&self.pipe.flow.requests, &self.pipe.flow.replies)
    }

    fn ask(&self, line: &Rc<Line>, request: &Frame, bytes: &[u8]) {
        if self.pipe.flow.closing.is_set() {
            return;
        }
        if request.is_one_way() {
            return self.pipe.push(bytes.to_vec());
        }
        self.last_opaque.update(|opaque| opaque.wrapping_add(1));
        let (opaque, mut questions) = (self.last_opaque.get(), self.questions.borrow_mut());
        if questions.len() == QUESTIONS_MAX {
            questions.pop_front();
        }
        questions.push_back(Question { opaque, line: Rc::downgrade(line), brokers_opaque: request.opaque });
        self.pipe
            .write(|out| copy(request, FrameWriter::request(out, request.encoding, request.code, opaque)));
    }

    /// Passes the client's answer to the broker that asked.
    pub fn pass_back(&self, answer: &Frame) {
        let mut questions = self.questions.borrow_mut();
        let index = questions.iter().position(|question| question.opaque == answer.opaque);
        if let Some(Question { line, brokers_opaque, .. }) = index.and_then(|index| questions.remove(index))
            && let Some(line) = line.upgrade()
        {
            let (mut out, remark) = (Vec::new(), answer.remark.as_deref());
            copy(
                answer,
                FrameWriter::response(&mut out, answer.encoding, answer.code, brokers_opaque, remark),
            );
            line.forward(out);
        }
    }

    pub fn answer(&self, asker: &Asker, code: i32, remark: Option<&str>, body: &[u8]) {
        asker.visit.note_response(Response::Remoting(code));
        if !asker.one_way {
            self.pipe.write(|out| {
                FrameWriter::response(out, asker.encoding, code, asker.opaque, remark).finish(body)
            });
        }
    }
}

/// A field's name is written as it is, so one that is not a plain word is left out.
fn copy(frame: &Frame, into: FrameWriter) {
    let is_plain = |name: &str| {
        name.len() <= 255 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let fields = frame.fields.iter().filter(|(name, _)| is_plain(name));
    fields.fold(into, |into, (name, value)| into.field(name, value)).finish(&frame.body);
}
