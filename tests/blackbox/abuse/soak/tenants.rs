//! Builds the config of the soak test's apps.

use crate::support::{servers::Mock, *};

/// These apps are healthy, and are not reloaded during a round.
pub const STEADY: [&str; 3] = ["pooled", "fresh", "layered"];
/// This app is healthy, and is reloaded continually.
pub const RELOADED: &str = "reloaded";
/// This app is healthy, and gets requests only between rounds, so its instances are evicted.
pub const DORMANT: &str = "dormant";
/// This app is healthy, and uses a little of each resource that `EXHAUSTING` exhausts.
pub const NEIGHBOUR: &str = "neighbour";
pub const EXHAUSTING: &str = "exhausting";

pub const CLIENT_TIMEOUT_SECONDS: u64 = 8;
/// One tenant leaves an eighth of each of these limits unused, which must suffice for the others.
pub const MAX_MEMORY_MIB: usize = 768;
pub const MAX_INSTANCES: usize = 256;
pub const MAX_CONNECTIONS: usize = 1200;
pub const MAX_OPEN_FILES: usize = 2048;
/// The databases of `EXHAUSTING`. With four statements each, they reach the highest thread limit.
pub const DATABASE_COUNT: usize = 128;

const LAYERS: &str = "middleware = ['probe-middleware.wasm', { builtin = 'compression' }, \
    { builtin = 'etag' }, { builtin = 'request_id' }]";
/// The low `log` limit keeps the output of a long soak readable.
const TIGHT_LIMITS: &str = "limits = { cpu = '50ms', memory = '16MiB', request_timeout = '1s', \
    concurrency = 4, queue = 2, log = '1KiB' }";
/// Only the host's limits and the log limit apply to `EXHAUSTING`.
const EXHAUSTING_LIMITS: &str = "outbound_concurrency = 10000\n\
    database_limits.statement_timeout = '1h'\nlimits.log = '1KiB'";
const JOURNAL: &str = "env.JOURNAL = 1\nenv.JOURNAL_EXCLUDE = 'request closed'";

/// The variable parts of the config.
#[derive(Clone, Copy)]
pub struct Config<'a> {
    pub upstream: &'a Mock,
    /// A new value replaces every app.
    pub epoch: u8,
    /// These are additional keys of `RELOADED`, so a new value replaces that app.
    pub reloaded_keys: &'a str,
    /// A new value replaces `EXHAUSTING`.
    pub exhausting_epoch: u8,
    /// The guest of an additional app.
    pub temporary_package: Option<&'a str>,
}

impl<'a> Config<'a> {
    pub fn new(upstream: &'a Mock) -> Self {
        Self {
            upstream,
            epoch: 0,
            reloaded_keys: "",
            exhausting_epoch: 0,
            temporary_package: None,
        }
    }

    pub fn format(self) -> String {
        let format_soak_app =
            |name, keys| format_app(name, "soak-app", &format!("{JOURNAL}\n{keys}"));
        // With two task slots, a queue builds up behind the tasks that wait for the drain.
        let reloaded_keys = format!("limits.tasks = 2\n{}", self.reloaded_keys);
        let exhausting_keys = format!("env.ID = {}\n{EXHAUSTING_LIMITS}", self.exhausting_epoch);
        let apps = [
            format_soak_app("pooled", ""),
            format_soak_app("fresh", "isolation = 'request'"),
            format_soak_app("layered", LAYERS),
            format_soak_app(RELOADED, &reloaded_keys),
            format_soak_app(DORMANT, ""),
            self.format_resources_app(NEIGHBOUR, 1, ""),
            self.format_resources_app(EXHAUSTING, DATABASE_COUNT, &exhausting_keys),
            format_probe("faulty", TIGHT_LIMITS),
            format_app("greedy", "limits-app", TIGHT_LIMITS),
            (self.temporary_package)
                .map_or(String::new(), |package| format_app("visitor", package, "")),
        ];
        format!(
            "client_timeout = '{CLIENT_TIMEOUT_SECONDS}s'\nmemory = '{MAX_MEMORY_MIB}MiB'\n\
             max_instances = {MAX_INSTANCES}\nmax_connections = {MAX_CONNECTIONS}\n\
             [defaults]\nenv.EPOCH = {}\n{}",
            self.epoch,
            apps.concat()
        )
    }

    fn format_resources_app(self, name: &str, database_count: usize, keys: &str) -> String {
        let format_grant = |index| format!("databases.db{index} = 'sqlite:{name}-{index}.db'\n");
        let databases = String::from_iter((0..database_count).map(format_grant));
        let origin = self.upstream.url("");
        let outbound = format!("env.UPSTREAM = '{origin}'\nallow_outbound = ['{origin}']");
        let keys = format!("{databases}{outbound}\n{keys}");
        format_app(name, "resources-app", &keys)
    }
}
