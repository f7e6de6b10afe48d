//! The report of `verify` and `repair`.

use std::io::{self, Write};

use rmq_broker::offline::{Audience, Verdict};
use rmq_wire::message::Message;

use crate::cli::printable;

#[derive(Default)]
pub struct Report {
    whole: u64,
    damaged: u64,
    lost: u64,
    has_unknown: bool,
}

pub fn labelled(verdict: Verdict, text: &str) -> String {
    let label = match verdict {
        Verdict::Damage => "damage",
        Verdict::Lost(_) => "lost",
        Verdict::Unknown => "unknown",
        Verdict::Note => "note",
        Verdict::Plan => "plan",
    };
    format!("{label}: {text}")
}

impl Report {
    pub fn is_clean(&self) -> bool {
        self.damaged == 0
    }

    /// A reader that leaves, as `head` does, must change neither the work nor the exit status.
    pub fn say(&self, text: &str) -> io::Result<()> {
        match writeln!(io::stdout(), "{}", printable(text.as_bytes())) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(io::Error::new(error.kind(), format!("cannot write the report: {error}")))
            }
            _ => Ok(()),
        }
    }

    pub fn summarise(&self) -> io::Result<()> {
        let Self { whole, damaged, lost, has_unknown } = self;
        let more = if *has_unknown { ", and more may be lost than can be named" } else { "" };
        self.say(&format!("Whole messages: {whole}. Damaged places: {damaged}. Lost messages: {lost}{more}."))
    }
}

impl Audience for Report {
    fn line(&mut self, verdict: Verdict, text: &str) -> io::Result<()> {
        match verdict {
            Verdict::Damage => self.damaged += 1,
            Verdict::Lost(count) => self.lost += count,
            Verdict::Unknown => self.has_unknown = true,
            Verdict::Note | Verdict::Plan => {}
        }
        self.say(&labelled(verdict, text))
    }

    fn message(&mut self, _: &Message, _served: bool) -> io::Result<()> {
        self.whole += 1;
        Ok(())
    }
}
