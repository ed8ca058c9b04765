//! The [`App`] methods that set the OpenAPI document's metadata and the paths that serve it.

use serde_json::{Value, json};

use crate::{App, openapi::push_unique};

impl App {
    /// Sets the API's version. The default is `1.0.0`.
    pub fn version(self, version: impl Into<String>) -> Self {
        self.set_info("version", version.into())
    }

    /// Sets the API's description, in Markdown.
    pub fn description(self, description: impl Into<String>) -> Self {
        self.set_info("description", description.into())
    }

    /// Sets the URL of the API's terms of service.
    pub fn terms_of_service(self, url: impl Into<String>) -> Self {
        self.set_info("termsOfService", url.into())
    }

    /// Sets the API's contact. `address` is an email address or a URL.
    pub fn contact(self, name: &str, address: &str) -> Self {
        let kind = if address.contains("://") {
            "url"
        } else {
            "email"
        };
        self.set_info("contact", json!({ "name": name, kind: address }))
    }

    /// Sets the name of the API's licence and the URL of its text.
    pub fn license(self, name: &str, url: &str) -> Self {
        self.set_info("license", json!({ "name": name, "url": url }))
    }

    /// Adds a base URL of the API. By default, clients use the server that serves the document.
    pub fn server(self, url: &str, description: &str) -> Self {
        let server = json!({ "url": url, "description": description });
        self.edit_openapi(move |document| push_unique(&mut document["servers"], server.clone()))
    }

    /// Applies `edit` to the OpenAPI document, before the host adds `paths`.
    pub fn edit_openapi(mut self, edit: impl Fn(&mut Value) + 'static) -> Self {
        self.api_mut().edits.push(Box::new(edit));
        self
    }

    /// Sets the document's path (default `/openapi.json`). `None` disables it and both viewers.
    pub fn openapi_path(mut self, path: impl Into<Option<&'static str>>) -> Self {
        self.api_mut().pages.openapi = path.into();
        self
    }

    /// Sets the path of Swagger UI (default `/docs`). `None` disables it.
    pub fn swagger_ui_path(mut self, path: impl Into<Option<&'static str>>) -> Self {
        self.api_mut().pages.swagger_ui = path.into();
        self
    }

    /// Sets the path of ReDoc (default `/redoc`). `None` disables it.
    pub fn redoc_path(mut self, path: impl Into<Option<&'static str>>) -> Self {
        self.api_mut().pages.redoc = path.into();
        self
    }

    /// Serves the document and its viewers to every client. By default, the app's own
    /// [gates](Self::gate) protect them.
    pub fn public_openapi(mut self) -> Self {
        self.api_mut().pages.is_public = true;
        self
    }

    fn set_info(self, member: &'static str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.edit_openapi(move |document| document["info"][member] = value.clone())
    }
}
