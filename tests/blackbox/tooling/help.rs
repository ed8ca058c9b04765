//! Tests `--help` and shell completions.

use crate::support::*;

fn list_subcommands() -> Vec<String> {
    let lines = sillo_host("--help").assert_exit_code(0).lines();
    let listed = lines.iter().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names = names.filter(|name| !["", "help"].contains(name));
    names.map(String::from).collect()
}

#[test]
fn every_subcommand_has_examples_that_use_its_own_flags() {
    let subcommands = list_subcommands();
    assert!(subcommands.len() > 10, "{subcommands:?}");
    for name in subcommands {
        let help = sillo_host(&format!("{name} --help"))
            .assert_exit_code(0)
            .text();
        let (usage, examples) = help.split_once("Examples:").expect(&name);
        assert_contains(examples, &format!("  sillo-host {name}"));
        for example in examples.lines().filter(|line| !line.is_empty()) {
            // An example of a group of commands uses the flags of the command that it names.
            let usage = match usage.contains("\nCommands:") {
                true => {
                    let nested_name = example.split_whitespace().nth(2).unwrap();
                    let help = sillo_host(&format!("{name} {nested_name} --help"));
                    help.assert_exit_code(0).text()
                }
                false => usage.into(),
            };
            // A comma follows a flag's short form.
            let usage = usage.replace(", --", "  --");
            let words = example.split(' ').take_while(|word| *word != "--");
            for flag in words.filter(|word| word.starts_with("--")) {
                assert_contains(&usage, &format!("  {flag}"));
            }
        }
    }
}

#[test]
fn bash_completes_public_subcommands_and_their_flags() {
    const SCRIPT: &str = r#"exec bash -c '
        source <("$0" completions bash)
        COMP_WORDS=(sillo-host "$@") COMP_CWORD=$#
        "$(complete -p sillo-host | sed "s/.*-F \([^ ]*\).*/\1/")" \
            sillo-host "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        printf "%s\n" "${COMPREPLY[@]}"' "$0" "$@""#;
    let complete = |words| {
        sillo_host(words)
            .with_shell_script(SCRIPT)
            .assert_exit_code(0)
            .lines()
    };
    assert_eq!(complete("com"), ["completions"]);
    assert_eq!(complete("dev --grace"), ["--grace-period"]);
    assert_eq!(complete("run --isolation p"), ["pooled"]);
}

#[test]
fn other_shells_get_completions_too() {
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        let script = sillo_host("completions").arg(shell).assert_exit_code(0);
        script.assert_contains_all(&["update-sdk", "grace-period"]);
        script.assert_not_contains("test-client");
    }
}
