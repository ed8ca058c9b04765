//! Defines each scalar setting: its flag, its key in the config file, its parser and its default.

use std::{net::SocketAddr, time::Duration};

use super::{document::Section, values::*};
use crate::{
    app::{Limits, get_drain_time},
    telemetry::log::{Format, Level},
};

/// These aliases hide `Option<Option<_>>`, which clap would treat as a flag with an optional value.
type AutoOrValue = Option<usize>;
type OptionalAddress = Option<SocketAddr>;

/// The process-wide settings. Changing one requires a restart.
#[derive(Clone, PartialEq)]
pub struct HostSettings {
    pub listen: SocketAddr,
    pub admin: Option<SocketAddr>,
    pub workers: usize,
    pub memory: Option<usize>,
    pub max_instances: Option<usize>,
    pub max_connections: Option<usize>,
    pub client_timeout: Duration,
    pub idle_timeout: Duration,
    pub grace_period: Duration,
    pub shutdown_delay: Duration,
    pub log_format: Format,
    pub log_level: Level,
}

impl HostSettings {
    pub(super) fn leaves_time_to_drain(&self) -> bool {
        self.shutdown_delay < get_drain_time(self.grace_period)
    }
}

/// Defines `$Options`, in which each field of `$Resolved` is optional. A field's name is its config key.
macro_rules! options {
    ($Options:ident for $Resolved:ident {
        $($key:ident: $Type:ty = $default:literal, $parse:expr, $flag:literal $value:literal, $help:literal;)*
    }) => {
        #[derive(Clone, Default, PartialEq, clap::Args)]
        pub struct $Options {$(
            #[arg(id = $flag, long = $flag, value_name = $value, value_parser = $parse)]
            #[arg(help = concat!($help, " [default: ", $default, "]"))]
            $key: Option<$Type>,
        )*}

        impl $Options {
            pub(super) fn read(section: &mut Section<'_>) -> Self {
                Self { $($key: section.read_value(stringify!($key), $parse),)* }
            }

            pub(super) fn merge_with_defaults(&self, defaults: &Self) -> Self {
                Self { $($key: self.$key.or(defaults.$key),)* }
            }

            pub fn resolve_defaults(&self) -> $Resolved {
                $Resolved {
                    $($key: self.$key.unwrap_or_else(|| $parse($default).expect("the default value is valid")),)*
                }
            }
        }
    };
}

options!(HostOptions for HostSettings {
    listen: SocketAddr = "127.0.0.1:8000", parse_address, "listen" "ADDR",
        "Address for HTTP/1.1 and HTTP/2, served once startup is complete";
    admin: OptionalAddress = "off", parse_address_or_off, "admin" "ADDR",
        "Address for /healthz, /readyz, /metrics and the admin API";
    workers: usize = "auto", parse_worker_count, "workers" "N",
        "Number of worker threads; auto is one per core";
    memory: AutoOrValue = "auto", parse_size_or_auto, "host-memory-limit" "SIZE",
        "Memory limit for all apps together; auto is half of the machine's or container's memory";
    max_instances: AutoOrValue = "auto", parse_count_or_auto, "max-instances" "N",
        "Maximum number of instances of all apps together; auto is derived from vm.max_map_count";
    max_connections: AutoOrValue = "auto", parse_count_or_auto, "max-connections" "N",
        "Maximum number of open connections, at which idle ones are closed and new ones wait; auto is derived from the machine's memory";
    client_timeout: Duration = "30s", parse_positive_duration, "client-timeout" "TIME",
        "Timeout for a client to send a request head or more of a body, or to read a response";
    idle_timeout: Duration = "75s", parse_positive_duration, "idle-timeout" "TIME",
        "Timeout for an idle connection between requests; set it above the load balancer's";
    grace_period: Duration = "25s", parse_positive_duration, "grace-period" "TIME",
        "Timeout from the stop signal to the exit, including the delay, the drain and shutdown hooks";
    shutdown_delay: Duration = "0s", parse_duration, "shutdown-delay" "TIME",
        "Time to keep serving after the stop signal, while /readyz fails";
    log_format: Format = "text", parse_enum::<Format>, "log-format" "FORMAT",
        "Format of the log on standard error: text or json";
    log_level: Level = "info", parse_enum::<Level>, "log-level" "LEVEL",
        "The most detailed level to log: error, warn, info, debug or trace";
});

impl HostOptions {
    pub(super) fn log_level(&self) -> Option<Level> {
        self.log_level
    }
}

options!(LimitOptions for Limits {
    startup_timeout: Duration = "60s", parse_positive_duration, "startup-timeout" "TIME",
        "Timeout for all startup hooks together";
    migration_timeout: Duration = "1h", parse_positive_duration, "migration-timeout" "TIME",
        "Timeout for one database migration, including its wait for the lock";
    readiness_timeout: Duration = "2s", parse_positive_duration, "readiness-timeout" "TIME",
        "Timeout for all readiness checks together";
    request_timeout: Duration = "30s", parse_positive_duration, "request-timeout" "TIME",
        "Timeout from a request's arrival to its response head (504)";
    cpu: Duration = "10s", parse_positive_duration, "cpu-limit" "TIME",
        "Guest CPU time limit per request (503)";
    memory: usize = "128MiB", parse_size, "memory-limit" "SIZE",
        "Memory limit per instance (500)";
    total_memory: AutoOrValue = "auto", parse_size_or_auto, "total-memory-limit" "SIZE",
        "Memory limit for the app's instances, state and buffered bodies together; auto is the app's share of the host's";
    body: usize = "16MiB", parse_size, "body-limit" "SIZE",
        "Maximum size of a request body (413)";
    state: usize = "64MiB", parse_size, "state-limit" "SIZE",
        "Quota for the keys and values of app.state";
    log: usize = "1MiB", parse_size, "log-limit" "SIZE",
        "Average log output per second; further lines are dropped and counted";
    concurrency: AutoOrValue = "auto", parse_count_or_auto, "max-concurrency" "N",
        "Maximum number of concurrent requests; more are queued; auto is as many as fit";
    queue: AutoOrValue = "auto", parse_length_or_auto, "max-queue" "N",
        "Maximum number of queued requests; more get 503; auto bounds the queue by time and memory";
    subscribers: AutoOrValue = "auto", parse_count_or_auto, "max-subscribers" "N",
        "Maximum number of WebSockets and event streams subscribed to channels; more get 503; auto is 22,500, and 20,000 for one client";
    channels: usize = "100000", parse_count, "max-channels" "N",
        "Maximum number of channels that have members";
    message: usize = "1MiB", parse_size, "message-limit" "SIZE",
        "Maximum size of a WebSocket message (close code 1009) or an event";
    backlog: usize = "4MiB", parse_size, "backlog-limit" "SIZE",
        "Maximum size of one subscriber's queued messages, above which it is disconnected";
    keep_alive: Duration = "15s", parse_positive_duration, "keep-alive" "TIME",
        "Interval between comments on an event stream, and between pings on an idle WebSocket";
    tasks: usize = "64", parse_positive_count, "max-tasks" "N",
        "Maximum number of concurrent background tasks; more are queued";
    task_queue: usize = "10000", parse_count, "max-task-queue" "N",
        "Maximum number of queued background tasks; more are rejected";
});
