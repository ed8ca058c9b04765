//! Exposes URL resolution to the fuzz targets.

/// Resolves `location` against `base`. Returns the result's `scheme://authority`, its path and
/// query, and whether it has the origin of `base`.
pub fn resolve_url(base: &str, location: &str) -> Option<(String, String, bool)> {
    let base = super::url::Url::parse(base).expect("`base` is a valid URL");
    let url = base.join(location).ok()?;
    let is_same_origin = url.origin() == base.origin();
    let scheme = if url.is_https { "https" } else { "http" };
    let origin = format!("{scheme}://{}", url.authority);
    Some((origin, url.target, is_same_origin))
}
