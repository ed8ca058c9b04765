//! Classifies failures for the `cause` log field and metric label.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The guest returned an error.
    Error,
    /// The guest panicked, trapped or violated the WIT contract.
    Trap,
    Memory,
    Cpu,
    Timeout,
    /// The app's total memory limit, or the host's memory or instance limit, was reached.
    Overload,
    /// This version of the app is stopping.
    Cancelled,
}

impl Cause {
    pub const ALL: [Self; 7] = [
        Self::Error,
        Self::Trap,
        Self::Memory,
        Self::Cpu,
        Self::Timeout,
        Self::Overload,
        Self::Cancelled,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Trap => "trap",
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Timeout => "timeout",
            Self::Overload => "overload",
            Self::Cancelled => "shutdown",
        }
    }
}
