//! The table of routes, which drives routing, authorization and the OpenAPI document.

use http::{HeaderValue, Method, StatusCode, header::ALLOW};

use self::{Access::*, Content::*, Operation::*};
use crate::http::Problem;

/// A variant's name is its `operationId` in the OpenAPI document.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operation {
    CheckHealth,
    CheckReadiness,
    GetMetrics,
    GetOpenapi,
    Reload,
    ListApps,
    GetApp,
    PutApp,
    PatchApp,
    DeleteApp,
    SuspendApp,
    ResumeApp,
    ListVersions,
    DeployVersion,
    RollBack,
    GetLogs,
    ListJobs,
    RetryJobs,
    RemoveJobs,
    RetryJob,
    RemoveJob,
    RunScheduledTask,
    ListTokens,
    CreateToken,
    RevokeToken,
    ListAuditEntries,
    ListHosts,
}

impl Operation {
    pub fn is_about_jobs(self) -> bool {
        matches!(
            self,
            ListJobs | RetryJobs | RemoveJobs | RetryJob | RemoveJob | RunScheduledTask
        )
    }
}

/// Who may use a route. The operator may use all of them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Anyone,
    /// The holder of `metrics_token`, or an anonymous client if `auth` allows that.
    MetricsReader,
    /// Any app's token, or an anonymous client if `auth` allows that.
    AnyApp,
    /// A token of the app that the path names.
    NamedApp,
    OperatorOnly,
}

/// The type of a body. A schema's name refers to `components.json`.
#[derive(Clone, Copy)]
pub(super) enum Content {
    Empty,
    Json(&'static str),
    OptionalJson(&'static str),
    JsonArray(&'static str),
    /// A body of this media type that is not a JSON document.
    Media(&'static str),
    ProblemDetails,
}

pub(super) struct Route {
    pub method: &'static str,
    /// A segment in braces matches any non-empty segment.
    pub path: &'static str,
    pub operation: Operation,
    pub access: Access,
    pub summary: &'static str,
    /// The names of the accepted query parameters, or `None` if the query is ignored.
    pub query: Option<&'static [&'static str]>,
    pub request: Content,
    /// The responses besides those that follow from `access`, `query` and `request`.
    pub responses: &'static [(u16, Content, &'static str)],
}

const NO_QUERY: Option<&[&str]> = Some(&[]);
const NO_SUCH_APP: (u16, Content, &str) = (404, ProblemDetails, "There is no such app");
const IN_CONFIG: (u16, Content, &str) = (409, ProblemDetails, "The app is in the config file");
const NO_SUCH_JOB: (u16, Content, &str) = (404, ProblemDetails, "There is no such app or job");
const NOT_RUNNING: (u16, Content, &str) = (409, ProblemDetails, "The app has no running version");
#[rustfmt::skip]
const WRONG_JOB_STATE: (u16, Content, &str) =
    (409, ProblemDetails, "The state does not allow it, or the app has no running version");
#[rustfmt::skip]
const CONFLICTING_SETTINGS: (u16, Content, &str) =
    (409, ProblemDetails, "The app is in the config file, or another app has its address");
#[rustfmt::skip]
const INVALID_SETTINGS: (u16, Content, &str) =
    (422, ProblemDetails, "The settings are invalid, or the current version does not start with them");

#[rustfmt::skip]
pub(super) const ROUTES: &[Route] = &[
    Route {
        method: "GET", path: "/healthz", operation: CheckHealth, access: Anyone, query: None, request: Empty,
        summary: "Check that the process is alive",
        responses: &[(200, Json("Probe"), "It is alive")],
    },
    Route {
        method: "GET", path: "/readyz", operation: CheckReadiness, access: Anyone, query: None, request: Empty,
        summary: "Check whether the host should receive traffic",
        responses: &[(200, Json("Probe"), "It is ready"), (503, ProblemDetails, "It is starting or draining, or a required app is not ready")],
    },
    Route {
        method: "GET", path: "/metrics", operation: GetMetrics, access: MetricsReader, query: None, request: Empty,
        summary: "Get the metrics of the host and of every app",
        responses: &[(200, Media("application/openmetrics-text"), "The metrics")],
    },
    Route {
        method: "GET", path: "/openapi.json", operation: GetOpenapi, access: Anyone, query: None, request: Empty,
        summary: "Get this document",
        responses: &[(200, Json("OpenapiDocument"), "The document")],
    },
    Route {
        method: "POST", path: "/reload", operation: Reload, access: OperatorOnly, query: Some(&["app"]), request: Empty,
        summary: "Reload the config file, for all of its apps or for one",
        responses: &[(200, Json("ReloadReport"), "Everything was applied"), (409, Json("ReloadReport"), "Something failed")],
    },
    Route {
        method: "GET", path: "/apps", operation: ListApps, access: AnyApp, query: NO_QUERY, request: Empty,
        summary: "List the apps; an app's token gets only its own",
        responses: &[(200, JsonArray("AppStatus"), "The apps, by name")],
    },
    Route {
        method: "GET", path: "/apps/{name}", operation: GetApp, access: NamedApp, query: NO_QUERY, request: Empty,
        summary: "Get an app's status, and for the operator its redacted settings",
        responses: &[(200, Json("App"), "The app"), NO_SUCH_APP],
    },
    Route {
        method: "PUT", path: "/apps/{name}", operation: PutApp, access: OperatorOnly, query: NO_QUERY, request: Json("Settings"),
        summary: "Create an app, or replace its settings",
        responses: &[(200, Json("App"), "The settings were replaced"), (201, Json("App"), "The app was created"), CONFLICTING_SETTINGS, INVALID_SETTINGS],
    },
    Route {
        method: "PATCH", path: "/apps/{name}", operation: PatchApp, access: OperatorOnly, query: NO_QUERY, request: Json("SettingsPatch"),
        summary: "Change some of an app's settings",
        responses: &[(200, Json("App"), "The settings were changed"), NO_SUCH_APP, CONFLICTING_SETTINGS, INVALID_SETTINGS],
    },
    Route {
        method: "DELETE", path: "/apps/{name}", operation: DeleteApp, access: OperatorOnly, query: NO_QUERY, request: Empty,
        summary: "Remove an app with its versions, tokens and logs",
        responses: &[(204, Empty, "The app has shut down"), NO_SUCH_APP, IN_CONFIG],
    },
    Route {
        method: "POST", path: "/apps/{name}/suspend", operation: SuspendApp, access: OperatorOnly, query: NO_QUERY, request: Empty,
        summary: "Stop an app, which keeps its addresses and answers 503",
        responses: &[(200, Json("App"), "The app is suspended"), NO_SUCH_APP, IN_CONFIG],
    },
    Route {
        method: "POST", path: "/apps/{name}/resume", operation: ResumeApp, access: OperatorOnly, query: NO_QUERY, request: Empty,
        summary: "End an app's suspension",
        responses: &[(200, Json("App"), "The app is resumed; `error` is set if its version did not start"), NO_SUCH_APP, IN_CONFIG],
    },
    Route {
        method: "GET", path: "/apps/{name}/versions", operation: ListVersions, access: NamedApp, query: NO_QUERY, request: Empty,
        summary: "List an app's versions",
        responses: &[(200, JsonArray("Version"), "The versions, newest first"), NO_SUCH_APP, IN_CONFIG],
    },
    Route {
        method: "POST", path: "/apps/{name}/versions", operation: DeployVersion, access: NamedApp, query: Some(&["migrate"]), request: Media("application/wasm"),
        summary: "Upload a component, and make it the current version",
        responses: &[
            (201, Json("Version"), "The version is serving"),
            NO_SUCH_APP,
            (409, ProblemDetails, "The app is suspended, or in the config file"),
            (415, ProblemDetails, "The body has another media type"),
            (422, ProblemDetails, "The body is not a component, or does not load or start"),
        ],
    },
    Route {
        method: "POST", path: "/apps/{name}/rollback", operation: RollBack, access: NamedApp, query: NO_QUERY, request: OptionalJson("Rollback"),
        summary: "Make the previous version, or a named one, the current version",
        responses: &[
            (200, Json("Version"), "The version is serving"),
            (404, ProblemDetails, "There is no such app or version"),
            (409, ProblemDetails, "The app has no previous version, is suspended, or is in the config file"),
            (422, ProblemDetails, "The body is invalid, or the version does not start"),
        ],
    },
    Route {
        method: "GET", path: "/apps/{name}/logs", operation: GetLogs, access: NamedApp, query: Some(&["limit", "follow"]), request: Empty,
        summary: "Read or follow an app's log on this host",
        responses: &[(200, Media("application/x-ndjson"), "One `LogRecord` on each line, oldest first"), NO_SUCH_APP],
    },
    Route {
        method: "GET", path: "/apps/{name}/jobs", operation: ListJobs, access: NamedApp, query: Some(&["state", "job", "after", "limit"]), request: Empty,
        summary: "List and count an app's durable jobs",
        responses: &[(200, Json("JobPage"), "The jobs, oldest first"), NO_SUCH_APP, NOT_RUNNING],
    },
    Route {
        method: "DELETE", path: "/apps/{name}/jobs", operation: RemoveJobs, access: NamedApp, query: Some(&["state", "job"]), request: Empty,
        summary: "Remove the failed jobs, or others that are not running",
        responses: &[(200, Json("ChangedJobs"), "The jobs are removed"), NO_SUCH_APP, WRONG_JOB_STATE],
    },
    Route {
        method: "POST", path: "/apps/{name}/jobs/retry", operation: RetryJobs, access: NamedApp, query: Some(&["state", "job"]), request: Empty,
        summary: "Make the failed jobs, or the scheduled ones, due now",
        responses: &[(200, Json("ChangedJobs"), "The jobs are due"), NO_SUCH_APP, WRONG_JOB_STATE],
    },
    Route {
        method: "DELETE", path: "/apps/{name}/jobs/{job_id}", operation: RemoveJob, access: NamedApp, query: NO_QUERY, request: Empty,
        summary: "Remove a job that is not running",
        responses: &[(200, Json("ChangedJobs"), "The job is removed"), NO_SUCH_JOB, WRONG_JOB_STATE],
    },
    Route {
        method: "POST", path: "/apps/{name}/jobs/{job_id}/retry", operation: RetryJob, access: NamedApp, query: NO_QUERY, request: Empty,
        summary: "Make a failed or scheduled job due now",
        responses: &[(200, Json("ChangedJobs"), "The job is due"), NO_SUCH_JOB, WRONG_JOB_STATE],
    },
    Route {
        method: "POST", path: "/apps/{name}/jobs/schedules/{task}/run", operation: RunScheduledTask, access: NamedApp, query: NO_QUERY, request: Empty,
        summary: "Run a scheduled task now, and wait for it to end",
        responses: &[
            (200, Json("TaskRun"), "The task has succeeded"),
            (404, ProblemDetails, "There is no such app or scheduled task"),
            NOT_RUNNING,
            (422, ProblemDetails, "The task has failed"),
        ],
    },
    Route {
        method: "GET", path: "/apps/{name}/tokens", operation: ListTokens, access: OperatorOnly, query: NO_QUERY, request: Empty,
        summary: "List an app's tokens",
        responses: &[(200, JsonArray("Token"), "The tokens, without their secrets"), NO_SUCH_APP, IN_CONFIG],
    },
    Route {
        method: "POST", path: "/apps/{name}/tokens", operation: CreateToken, access: OperatorOnly, query: NO_QUERY, request: Empty,
        summary: "Create a token for an app",
        responses: &[(201, Json("CreatedToken"), "The token, which is never shown again"), NO_SUCH_APP, IN_CONFIG],
    },
    Route {
        method: "DELETE", path: "/apps/{name}/tokens/{id}", operation: RevokeToken, access: OperatorOnly, query: NO_QUERY, request: Empty,
        summary: "Revoke a token",
        responses: &[(204, Empty, "The token is revoked"), (404, ProblemDetails, "There is no such app or token"), IN_CONFIG],
    },
    Route {
        method: "GET", path: "/audit", operation: ListAuditEntries, access: OperatorOnly, query: Some(&["app", "limit"]), request: Empty,
        summary: "Read the audit log",
        responses: &[(200, JsonArray("AuditEntry"), "The entries, newest first")],
    },
    Route {
        method: "GET", path: "/hosts", operation: ListHosts, access: OperatorOnly, query: NO_QUERY, request: Empty,
        summary: "List the hosts that share the control store",
        responses: &[(200, JsonArray("Host"), "The hosts; there are none without a control store")],
    },
];

impl Route {
    fn matches_path(&self, path: &str) -> bool {
        let mut segments = path.split('/');
        let matches_next = |pattern: &str| match segments.next() {
            Some(segment) if pattern.starts_with('{') => !segment.is_empty(),
            segment => segment == Some(pattern),
        };
        self.path.split('/').all(matches_next) && segments.next().is_none()
    }

    /// Returns the methods of the requests that this route serves.
    fn list_methods(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.method).chain((self.method == "GET").then_some("HEAD"))
    }
}

pub(super) fn find_route(method: &Method, path: &str) -> Result<&'static Route, Box<Problem>> {
    let mut allowed_methods = Vec::new();
    for route in ROUTES.iter().filter(|route| route.matches_path(path)) {
        if route.list_methods().any(|name| method == name) {
            return Ok(route);
        }
        allowed_methods.extend(route.list_methods());
    }
    if allowed_methods.is_empty() {
        let detail = "the admin API has no such path; /openapi.json lists its paths";
        return Err(Problem::new(StatusCode::NOT_FOUND, detail));
    }
    let allow = allowed_methods.join(", ");
    let detail = format!("the path accepts only {allow}");
    let allow = HeaderValue::try_from(allow).expect("method names are valid in a header");
    Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail).with_header(ALLOW, allow))
}
