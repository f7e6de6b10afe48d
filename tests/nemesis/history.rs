//! What the clients saw. A line is `BEGAN ENDED SERVER OUTCOME EVENT...`, and `#` starts a comment.
//! Times are in microseconds.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ok,
    /// Refused, or never sent: it must have no effect.
    Failed,
    /// It may take effect, at any later time.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub queue: u32,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    /// Only an acknowledged send has an offset.
    Send {
        queue: u32,
        offset: Option<u64>,
        value: &'a str,
    },
    /// A pull gave this message, where the offset `due` was next. The final read is made once all is quiet.
    Pull {
        place: Place,
        value: &'a str,
        due: u64,
        is_final: bool,
    },
    Pop {
        place: Place,
        value: &'a str,
    },
    Ack(Place),
    Commit(Place),
    /// The server gave this as the committed offset.
    Query(Place),
    Create(&'a str),
    /// The topic exists at the end.
    Listed(&'a str),
    /// In the end, retention has removed what this member had before here.
    Floor(Place),
    /// A message of one of the soak's streams. Those of a lane keep their order, and none comes before its delay.
    Put {
        stream: &'a str,
        value: &'a str,
        lane: Option<&'a str>,
        delay_ms: u32,
    },
    /// One that `is_read` came from an offset that no other has had. Others are deliveries, which may be repeated.
    Got {
        stream: &'a str,
        value: &'a str,
        is_read: bool,
    },
    /// A send to the compacted topic.
    Set {
        key: &'a str,
        value: &'a str,
    },
    /// What a member has of that topic in the end.
    Kept {
        key: &'a str,
        value: &'a str,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub line: &'a str,
    pub began: u64,
    pub ended: u64,
    pub server: &'a str,
    pub outcome: Outcome,
    pub event: Event<'a>,
}

impl<'a> Entry<'a> {
    /// The message that this entry shows to be stored, and where.
    pub fn sighting(&self) -> Option<(Place, &'a str)> {
        match self.event {
            Event::Send { queue, offset, value } => Some((Place { queue, offset: offset? }, value)),
            Event::Pull { place, value, .. } | Event::Pop { place, value } => Some((place, value)),
            _ => None,
        }
    }
}

pub fn parse(text: &str) -> Vec<Entry<'_>> {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| parse_line(line).unwrap_or_else(|| panic!("not a line of a history: {line}"))).collect()
}

fn parse_line(line: &str) -> Option<Entry<'_>> {
    let words: Vec<&str> = line.split('#').next()?.split_whitespace().collect();
    let [began, ended, server, outcome, event @ ..] = &words[..] else { return None };
    let outcome = match *outcome {
        "ok" => Outcome::Ok,
        "failed" => Outcome::Failed,
        "unknown" => Outcome::Unknown,
        _ => return None,
    };
    let place =
        |queue: &str, offset: &str| Some(Place { queue: queue.parse().ok()?, offset: offset.parse().ok()? });
    let event = match *event {
        ["send", queue, offset, value] => {
            let offset = if outcome == Outcome::Ok { Some(offset.parse().ok()?) } else { None };
            Event::Send { queue: queue.parse().ok()?, offset, value }
        }
        [kind @ ("pull" | "final"), queue, offset, value, due] => Event::Pull {
            place: place(queue, offset)?,
            value,
            due: due.parse().ok()?,
            is_final: kind == "final",
        },
        ["pop", queue, offset, value] => Event::Pop { place: place(queue, offset)?, value },
        ["ack", queue, offset] => Event::Ack(place(queue, offset)?),
        ["commit", queue, offset] => Event::Commit(place(queue, offset)?),
        ["query", queue, offset] => Event::Query(place(queue, offset)?),
        ["create", topic] => Event::Create(topic),
        ["listed", topic] => Event::Listed(topic),
        ["floor", queue, offset] => Event::Floor(place(queue, offset)?),
        ["put", stream, value, lane, delay_ms] => Event::Put {
            stream,
            value,
            lane: (lane != "-").then_some(lane),
            delay_ms: delay_ms.parse().ok()?,
        },
        [kind @ ("got" | "read"), stream, value] => Event::Got { stream, value, is_read: kind == "read" },
        ["set", key, value] => Event::Set { key, value },
        ["kept", key, value] => Event::Kept { key, value },
        _ => return None,
    };
    Some(Entry { line, began: began.parse().ok()?, ended: ended.parse().ok()?, server, outcome, event })
}
