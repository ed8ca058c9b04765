//! Writes commands' output to standard output, and formats tables.

use std::io::{self, Write};

use comfy_table::{Table, presets};

use crate::telemetry::log::escape_controls;

/// Prints `lines` with their control characters escaped, because they may contain text from guests.
pub fn print_lines(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let lines = lines.into_iter().map(|line| escape_controls(line) + "\n");
    print_bytes(String::from_iter(lines).as_bytes())
}

/// Prints `line` to standard error, with its control characters escaped.
pub fn print_diagnostic(line: String) {
    // A failure to write there cannot be reported.
    let _ = writeln!(io::stderr(), "{}", escape_controls(line));
}

/// Prints `bytes`. A closed pipe, as when the output is piped to `head`, is not an error.
pub fn print_bytes(bytes: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Formats a table with no borders, and returns one line for the header and for each row.
pub fn format_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Vec<String> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(escape_controls)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().map(|line| line.trim_end().into()).collect()
}
