//! Every backend and kind of gate. `SECRET` signs both tokens and sessions.

use sillo_guest::{
    auth::{ApiKey, Backend, Jwt, Session, SessionAuth, Sessions},
    prelude::*,
    serde_json::{Value, json},
};

use crate::{dependencies::Step, models::Page};

pub fn register(app: App) -> App {
    let secret = std::env::var("SECRET").unwrap_or_else(|_| "-".repeat(32));
    let keys = [
        ("the-key-of-the-reader", User::new("reader")),
        (
            "the-key-of-the-admin",
            User::new("root").permission("admin"),
        ),
        ("the-key-of-no-name", User::new("")),
        ("", User::new("nobody")),
    ];
    let partner = Jwt::hs256(&secret).audience("shop").issuer("partner");
    let gated = |path, gate| Route::get(path, get_user_id).gate(gate);
    let admin = Gate::authenticated().permission("admin");
    let inner = Router::new("/inner").route(gated("/both", Gate::any_of(["bearerAuth"])));
    let staff = Router::new("/staff")
        .get("/open", async || ())
        .route(Route::get("/greeted", async || ()).depends::<OptionalUser>())
        .mount(inner)
        .gate(admin.clone());
    let ordered = async |_: Query<Page>, _: Dep<Step<'a'>>| ();
    let routes = Router::new("/auth")
        .get("/me", get_user_id)
        .get("/maybe", get_optional_user_id)
        .get("/refuse", async || Error::unauthorized())
        .get("/typed", async |user: User<Claims>| user.claims.team)
        .get(
            "/last",
            async |_: Query<Page>, _: Dep<Step<'a'>>, _: User| (),
        )
        .route(Route::get("/ordered", ordered).gate(admin.clone()))
        .route(gated("/admin", admin))
        .route(gated("/key", Gate::any_of(["apiKeyHeader"])))
        .route(gated("/partner", Gate::any_of(["partner"])))
        .route(gated("/all", Gate::all_of(["bearerAuth", "apiKeyHeader"])))
        .mount(staff);
    let sessions = Router::new("/session")
        .post("/login/{name}", log_in)
        .post("/logout", async |session: Session| session.clear())
        .post("/note", async |session: Session, text: String| {
            session.set("note", &text)
        })
        .get("/note", async |session: Session| {
            Json(session.get::<String>("note"))
        });
    app.auth(Jwt::hs256(&secret))
        .auth(ApiKey::fixed(keys))
        .auth(SessionAuth)
        .auth(partner.named("partner"))
        .auth(BadgeBackend)
        .mount(routes)
        .mount(sessions)
        .middleware(Sessions::new(secret).allow_origins(["https://login.example.test"]))
}

#[model]
struct Claims {
    team: String,
}

async fn get_user_id(user: User) -> String {
    user.id
}

async fn get_optional_user_id(user: Option<User>) -> String {
    user.map_or("anonymous".into(), |user| user.id)
}

async fn log_in(Path(name): Path<String>, session: Session) -> Result<String> {
    session.log_in(&User::new(name))?;
    Ok(session.csrf_token())
}

/// A dependency that accepts anonymous callers too.
struct OptionalUser;

impl Dependency for OptionalUser {
    async fn provide(request: &mut Request) -> Result<Self> {
        request.extract::<Option<User>>().await.map(|_| Self)
    }

    fn describe(operation: &mut sillo_guest::Operation<'_>) {
        <Option<User>>::describe(operation);
    }
}

struct BadgeBackend;

impl Backend for BadgeBackend {
    fn name(&self) -> &str {
        "badge"
    }

    fn scheme(&self) -> Value {
        json!({ "type": "apiKey", "in": "header", "name": "X-Badge" })
    }

    fn challenge(&self) -> String {
        "Badge".into()
    }

    async fn authenticate(&self, request: &Request) -> Result<Option<User>> {
        match request.header("x-badge").as_deref() {
            Some("broken") => Err("the badge reader is down".into()),
            badge => Ok(badge.map(User::new)),
        }
    }
}
