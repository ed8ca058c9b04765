//! The text that `--help` shows below each command's flags.

pub const MAIN: &str = "\
Examples:
  sillo-host new notes          Create an app
  sillo-host dev notes          Serve it, and reload it when a source file changes
  sillo-host run notes.wasm     Serve a component that has been built
  sillo-host deploy --help      Show how to deploy to a running host
  sillo-host run --help         Show a command's flags and examples";

pub const NEW: &str = "\
The app gets a copy of the SDK in sillo-sdk/, so it builds on any machine with Rust.

Examples:
  sillo-host new notes
  sillo-host new services/billing-api";

pub const DEV: &str = "\
Debug pages are on if --listen is a loopback address. If a change fails to compile or start, the
last working version keeps serving. Each version applies its pending migrations, and starts with an
empty app.state.

Examples:
  sillo-host dev
  sillo-host dev notes --listen 127.0.0.1:3000 --env GREETING=Hi
  sillo-host dev --database main=sqlite:notes.db";

pub const RUN: &str = "\
Durations look like 200ms or 25s, and sizes like 64MiB. A status in parentheses is the response when
that limit is reached. With --config, a flag overrides the top-level key, or the key in [defaults].
SIGHUP reloads; SIGTERM and SIGINT drain and stop.

Exit status:
  0  clean shutdown
  1  a shutdown hook failed, or in-flight work was aborted
  2  invalid usage, config or component; no hook has run
  3  startup failed, or a signal interrupted it

Examples:
  sillo-host run notes.wasm
  sillo-host run notes.wasm --listen 0.0.0.0:8000 --admin 127.0.0.1:9000 --log-format json
  sillo-host run --config sillo.toml";

pub const CHECK: &str = "\
It also fills the compile cache, so the next start is fast. The exit status is 2 if the config or a
component is invalid.

Examples:
  sillo-host check notes.wasm
  sillo-host check --config sillo.toml";

pub const INSPECT: &str = "\
An app's routes may depend on its environment, so pass the same flags as for `run`.

Examples:
  sillo-host inspect notes.wasm
  sillo-host inspect notes.wasm --json
  sillo-host inspect --config sillo.toml --app notes";

pub const OPENAPI: &str = "\
Examples:
  sillo-host openapi notes.wasm > openapi.json
  sillo-host openapi --config sillo.toml --app notes";

pub const EXEC: &str = "\
Put -- before arguments that start with a dash. The exit status is 1 if the command failed, and 2
if the app has no command with that name.

Examples:
  sillo-host exec notes.wasm import -- --dry-run
  sillo-host exec --config sillo.toml --app notes import";

pub const MIGRATE: &str = "\
Pass the same flags as for `run`. It may run beside a serving host, and on several machines at once.
For an app of the admin API, use `sillo-host deploy --migrate`.

Exit status:
  0  success; with --status, no migration is pending
  1  a migration failed, was edited or is out of order, or the database is unavailable
  2  invalid usage, config or component
  3  with --status, a migration is pending

Examples:
  sillo-host migrate notes.wasm --database main=sqlite:notes.db
  sillo-host migrate --config sillo.toml --app notes
  sillo-host migrate --config sillo.toml --app notes --status
  sillo-host migrate --config sillo.toml --app notes --baseline 2";

pub const BACKUP: &str = "\
The copy is a snapshot in one file, which only its owner can read, and which appears once it is
complete. To restore it, stop the host, move the database and its -wal and -shm files away, and put
the copy in its place. The exit status is 1 if the copy failed, and 2 for invalid usage or config.

Examples:
  sillo-host backup notes.db backups/notes-monday.db
  sillo-host backup --config sillo.toml --app notes --database main backups/notes.db --force
  sillo-host backup --config sillo.toml --app notes --store cache backups/cache.db
  sillo-host backup --config sillo.toml --app notes --job-queue backups/jobs.db";

pub const JOBS: &str = "\
With APP or --config, it opens the queue itself, also beside a running host, so pass the same flags
as for `run`. With --admin, the app's token or the operator's comes from SILLO_ADMIN_TOKEN.
The exit status is 1 if the task failed, and 2 on any other error.

Examples:
  sillo-host jobs list shop.wasm
  sillo-host jobs list --config sillo.toml --app shop --state scheduled --json
  sillo-host jobs retry shop.wasm 17
  sillo-host jobs retry --admin 127.0.0.1:9000 --app shop --all --job send-welcome
  sillo-host jobs remove --admin 127.0.0.1:9000 --app shop 17
  sillo-host jobs run --config sillo.toml --app shop send_reminders";

pub const RELOAD: &str = "\
The admin token comes from SILLO_ADMIN_TOKEN, or else from the config file.
The exit status is 1 if an app failed or the config was rejected, and 2 if the host was unreachable
or rejected the request.

Examples:
  sillo-host reload --config sillo.toml
  sillo-host reload --admin 127.0.0.1:9000 --app shop";

pub const STATUS: &str = "\
With an app's token in SILLO_ADMIN_TOKEN, it shows only that app. With --app, the exit status is 1
if the app is not serving, or has failed on a host of the fleet.

Examples:
  sillo-host status --config sillo.toml
  sillo-host status --admin 127.0.0.1:9000
  sillo-host status --admin https://admin.example.com --app shop --json";

pub const DEPLOY: &str = "\
The app must exist; see `sillo-host apps create`. Its token, or the operator's, comes from
SILLO_ADMIN_TOKEN. If the new version fails to start, the old one keeps serving.

Exit status:
  0  the new version is serving
  1  it failed to load or start
  2  invalid usage or component, or the host was unreachable or rejected the request

Examples:
  sillo-host deploy shop.wasm --app shop --admin 127.0.0.1:9000
  sillo-host deploy . --app shop --admin https://admin.example.com --migrate
  sillo-host deploy oci://ghcr.io/acme/shop:v2 --app shop --config sillo.toml --json";

pub const VERSIONS: &str = "\
The app's token, or the operator's, comes from SILLO_ADMIN_TOKEN.

Examples:
  sillo-host versions --app shop --admin 127.0.0.1:9000
  sillo-host versions --app shop --config sillo.toml --json";

pub const ROLLBACK: &str = "\
Each rollback without VERSION goes one version further back. The settings do not change. The token
and the exit status are as for `deploy`.

Examples:
  sillo-host rollback --app shop --admin 127.0.0.1:9000
  sillo-host rollback 3f9a1c07be42 --app shop --config sillo.toml";

pub const LOGS: &str = "\
The app's token, or the operator's, comes from SILLO_ADMIN_TOKEN. With --json, each record is
one line.

Examples:
  sillo-host logs --app shop --admin 127.0.0.1:9000
  sillo-host logs --app shop --config sillo.toml --follow --limit 10";

pub const APPS: &str = "\
The operator's token comes from SILLO_ADMIN_TOKEN, or else from the config file. An app that a
config file defines can be listed and shown, but not changed.

Examples:
  sillo-host apps create shop --host shop.example.com --admin 127.0.0.1:9000
  sillo-host apps list --config sillo.toml
  sillo-host apps show shop --config sillo.toml --json
  sillo-host apps suspend shop --config sillo.toml
  sillo-host apps resume shop --config sillo.toml
  sillo-host apps remove shop --config sillo.toml";

pub const APPS_CREATE: &str = "\
Flags override --settings. The host, not this command, resolves a path, `{ env = … }` or
`{ file = … }` in the settings. The exit status is 1 if the host finds them invalid.

Examples:
  sillo-host apps create shop --host shop.example.com --env CURRENCY=EUR --admin 127.0.0.1:9000
  sillo-host apps create shop --settings shop.toml --secret API_KEY --config sillo.toml";

pub const APPS_UPDATE: &str = "\
Keys that are not given keep their values, including secrets. If the settings are invalid, or the
current version fails to start with them, nothing changes and the exit status is 1.

Examples:
  sillo-host apps update shop --set limits.memory=256MiB --unset env.DEBUG --config sillo.toml
  sillo-host apps update shop --secret-file API_KEY=api.key --config sillo.toml
  sillo-host apps update shop --replace --settings shop.toml --config sillo.toml";

pub const TOKENS: &str = "\
An app's token can deploy and roll back that app, manage its jobs, and read its status and log. These
commands need the operator's token, from SILLO_ADMIN_TOKEN or else from the config file.

Examples:
  sillo-host tokens create --app shop --admin 127.0.0.1:9000 > shop.token
  sillo-host tokens list --app shop --config sillo.toml
  sillo-host tokens revoke 5d41c3a09b7e --app shop --config sillo.toml";

pub const AUDIT: &str = "\
The operator's token comes from SILLO_ADMIN_TOKEN, or else from the config file.

Examples:
  sillo-host audit --admin 127.0.0.1:9000
  sillo-host audit --app shop --limit 10 --config sillo.toml --json";

pub const PUSH: &str = "\
Credentials come from `docker login`, or from SILLO_REGISTRY, SILLO_REGISTRY_USERNAME and
SILLO_REGISTRY_PASSWORD. The exit status is 2 on any error.

Examples:
  sillo-host push shop.wasm oci://ghcr.io/acme/shop:v2
  sillo-host push . oci://localhost:5000/shop:dev";

pub const UPDATE_SDK: &str = "\
Run it after an upgrade of sillo-host. It replaces only the files that it wrote to sillo-sdk/.

Examples:
  sillo-host update-sdk
  sillo-host update-sdk notes";

pub const WIT: &str = "\
An existing directory is updated only if this command created it. Files that you added are preserved.

Examples:
  sillo-host wit
  sillo-host wit shared/wit";

pub const COMPLETIONS: &str = "\
Examples:
  sillo-host completions bash > ~/.local/share/bash-completion/completions/sillo-host
  sillo-host completions zsh > \"${fpath[1]}/_sillo-host\"
  sillo-host completions fish > ~/.config/fish/completions/sillo-host.fish";
