//! Tests that the tutorial shows this crate's files. Those that need `migrations/` cannot be doctests.

#[test]
fn the_tutorial_contains_each_file() {
    let tutorial = include_str!("../../../docs/tutorial.md");
    for file in [
        include_str!("../build.rs"),
        include_str!("../migrations/0001_notes.sql"),
        include_str!("../migrations/0002_word_count.sql"),
        include_str!("../src/lib.rs"),
        include_str!("app.rs"),
    ] {
        assert!(tutorial.contains(file), "the tutorial lacks:\n{file}");
    }
}
