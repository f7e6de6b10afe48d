//! What a measurement of the kinds of message is asked to do.

use clap::ValueEnum;

use crate::harness::terms::TermsOptions;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Row {
    Transactions,
    Pop,
    Timers,
    TimerError,
    Pending,
}

impl Row {
    pub fn name(self) -> &'static str {
        match self {
            Self::Transactions => "transactions",
            Self::Pop => "pop",
            Self::Timers => "timers",
            Self::TimerError => "timer-error",
            Self::Pending => "pending",
        }
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only these rows [default: all]
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    pub only: Vec<Row>,
    #[command(flatten)]
    pub terms: TermsOptions,
}
