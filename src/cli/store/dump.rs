//! `store dump`.

use std::io::{self, BufWriter, StdoutLock, Write};

use anyhow::{Result, bail};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Args;
use rmq_broker::offline::{Audience, Verdict};
use rmq_wire::message::{Message, push_offset_id};

use super::Place;
use super::report::labelled;
use crate::cli::terminal::output_error;
use crate::cli::{BrokerFlags, format, parse_topic, printable};

#[derive(Args)]
pub struct Dump {
    #[command(flatten)]
    place: Place,
    /// Only this topic
    #[arg(long, value_parser = parse_topic)]
    topic: Option<String>,
    /// Only this queue
    #[arg(short, long, value_name = "ID")]
    queue: Option<u16>,
    /// Only messages stored at or after this time, in milliseconds since 1970
    #[arg(long, value_name = "MS")]
    from: Option<i64>,
    /// Only messages stored before this time
    #[arg(long, value_name = "MS")]
    before: Option<i64>,
    /// Also messages that are still in a store but no longer served: expired ones, and those of deleted topics
    #[arg(long)]
    all: bool,
}

struct Printer<'a> {
    dump: &'a Dump,
    out: BufWriter<StdoutLock<'static>>,
    met_damage: bool,
}

impl Dump {
    pub fn run(&self, flags: BrokerFlags) -> Result<()> {
        let mut printer = Printer { dump: self, out: BufWriter::new(io::stdout().lock()), met_damage: false };
        self.place.inspect(flags, &mut printer)?;
        printer.out.flush().map_err(output_error)?;
        if printer.met_damage {
            bail!("there is damage; the messages around it were printed");
        }
        Ok(())
    }

    fn wants(&self, message: &Message) -> bool {
        self.topic.as_ref().is_none_or(|topic| topic == message.topic)
            && self.queue.is_none_or(|queue| i32::from(queue) == message.queue_id)
            && self.from.is_none_or(|time| message.stored_at_ms >= time)
            && self.before.is_none_or(|time| message.stored_at_ms < time)
    }
}

impl Audience for Printer<'_> {
    fn line(&mut self, verdict: Verdict, text: &str) -> io::Result<()> {
        self.met_damage |= verdict == Verdict::Damage;
        if verdict != Verdict::Note {
            let _ = writeln!(io::stderr(), "{}", printable(labelled(verdict, text).as_bytes()));
        }
        Ok(())
    }

    fn message(&mut self, message: &Message, served: bool) -> io::Result<()> {
        if (served || self.dump.all) && self.dump.wants(message) {
            writeln!(self.out, "{}", json(message))?;
        }
        Ok(())
    }
}

fn json(message: &Message) -> String {
    let (mut object, body) = (format::describe(message), format::body(message));
    let mut offset_id = Vec::new();
    push_offset_id(&mut offset_id, message.store_host, message.position);
    // As text, since it has more digits than many readers of JSON keep.
    object["position"] = message.position.to_string().into();
    object["offsetId"] = String::from_utf8_lossy(&offset_id).into();
    object["bornAtMs"] = message.born_at_ms.into();
    object["bornHost"] = message.born_host.to_string().into();
    object["flag"] = message.flag.into();
    object["sysFlag"] = message.sys_flag.into();
    object["reconsumeTimes"] = message.reconsume_times.into();
    match str::from_utf8(&body) {
        Ok(text) => object["body"] = text.into(),
        Err(_) => object["bodyBase64"] = BASE64_STANDARD.encode(&body).into(),
    }
    format::safe_json(&object)
}
