//! What an import has to say about its source.

/// Of each kind. A store that is damaged throughout would otherwise fill the memory with them.
const LINES_MAX: usize = 1000;

#[derive(Debug, Default)]
pub struct Findings {
    losses: Lines,
    notes: Lines,
}

#[derive(Debug, Default)]
struct Lines {
    kept: Vec<String>,
    count: usize,
}

impl Findings {
    /// Something that RocketMQ would serve, or should, is not carried.
    pub(crate) fn loss(&mut self, text: String) {
        self.losses.push(text);
    }

    /// Something is left behind or changed, at the cost of no message that RocketMQ would deliver.
    pub(crate) fn note(&mut self, text: String) {
        self.notes.push(text);
    }

    pub fn loss_count(&self) -> usize {
        self.losses.count
    }

    /// They quote the source, so they may hold any character.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.notes.labelled("note").chain(self.losses.labelled("loss"))
    }
}

impl Lines {
    fn push(&mut self, text: String) {
        self.count += 1;
        if self.kept.len() < LINES_MAX {
            self.kept.push(text);
        }
    }

    fn labelled(&self, label: &str) -> impl Iterator<Item = String> {
        let rest = (self.count > LINES_MAX).then(|| format!("and {} more", self.count - LINES_MAX));
        self.kept.iter().cloned().chain(rest).map(move |text| format!("{label}: {text}"))
    }
}
