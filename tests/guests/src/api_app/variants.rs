//! Small apps, each with one setting or one configuration error.

use sillo_guest::{
    auth::{ApiKey, Jwt, SessionAuth, Sessions},
    prelude::*,
};

use crate::{dependencies::Step, report_trail};

pub fn app(variant: &str) -> App {
    let app = App::new()
        .get("/", async || "home")
        .on_startup(|| println!("a hook ran"));
    let jwt = || Jwt::hs256("a-secret-of-at-least-thirty-two-bytes");
    match variant {
        "plain" => app,
        "moved" => app
            .openapi_path("/api/spec.json")
            .swagger_ui_path("/api/ui/try")
            .redoc_path(None),
        "off" => app.openapi_path(None),
        "own-docs" => app.get("/docs", async || "mine"),
        "server" => app.server("https://api.example.test", "Live"),
        "hostile-title" => app.title("</title><script>alert(1)</script>{start}"),
        "private-pages" => app.auth(jwt()).middleware(require_user),
        "app-wide" => app
            .auth(jwt())
            .gate(Gate::authenticated())
            .mount(
                Router::new("/later")
                    .depends::<Step<'b'>>()
                    .get("/", async || ()),
            )
            .depends::<Step<'a'>>()
            .middleware(report_trail),
        "app-gates" => app
            .auth(jwt())
            .gate(Gate::authenticated())
            .gate(Gate::authenticated().permission("staff")),
        "public-pages" => app.auth(jwt()).gate(Gate::authenticated()).public_openapi(),
        "no-sessions" => app.auth(SessionAuth).gate(Gate::authenticated()),
        "relative-page" => app.redoc_path("redoc"),
        "unknown-scheme" => app.auth(jwt()).gate(Gate::any_of(["bearer"])),
        "empty-gate" => app.auth(jwt()).gate(Gate::all_of([""; 0])),
        "gate-without-backend" => app.gate(Gate::authenticated()),
        "user-without-backend" => app.route(Route::get("/me", async |_: User| ()).hidden()),
        "same-scheme-twice" => app.auth(jwt()).auth(jwt()),
        "short-secret" => app.middleware(Sessions::new("short")),
        "short-jwt-secret" => app.auth(Jwt::hs256("x".repeat(31))),
        "short-api-key" => app.auth(ApiKey::fixed([("fifteen-letters", User::new("ada"))])),
        "shared-api-key" => app.auth(ApiKey::fixed(
            ["ada", "eve"].map(|name| ("sixteen-letters!", User::new(name))),
        )),
        "rsa-key" => {
            let public_key = std::env::var("PUBLIC_KEY").unwrap_or_default();
            app.auth(Jwt::rs256(&public_key).unwrap())
        }
        _ => panic!("no such variant"),
    }
}

async fn require_user(mut request: Request, next: Next) -> Result<Response> {
    request.extract::<User>().await?;
    next.run(request).await
}
