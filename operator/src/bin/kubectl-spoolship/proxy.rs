//! Which proxy leads to the API server, by kubectl's rules.
//!
//! kube's own differ: there `NO_PROXY` outranks `proxy-url`, a domain does not cover its hosts,
//! loopback is proxied, and a stray comma is fatal.

use std::net::IpAddr;

use hyper::Uri;
use ipnet::IpNet;

use crate::error::Error;

/// `variable` reads the environment.
pub fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, Error> {
    if let Some(url) = proxy_url.filter(|url| !url.is_empty()) {
        return parse("the kubeconfig's proxy-url", url).map(Some);
    }
    let either_case = |name: &str| {
        let values = [variable(name), variable(&name.to_lowercase())];
        values.into_iter().flatten().find(|value| !value.is_empty())
    };
    let (name, usual_port) = match server.scheme_str() {
        Some("http") => ("HTTP_PROXY", 80),
        _ => ("HTTPS_PROXY", 443),
    };
    let host = server.host().unwrap_or_default().to_lowercase();
    let (host, port) = (unbracketed(&host), server.port_u16().unwrap_or(usual_port));
    let exceptions = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    let is_direct = host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        || (exceptions.split(',')).any(|entry| covers(entry.trim(), host, port));
    let url = either_case(name).filter(|_| !is_direct);
    url.map(|url| parse(name, &url)).transpose()
}

/// The error does not quote the address, which may hold a password.
fn parse(source: &str, url: &str) -> Result<Uri, Error> {
    let scheme = if url.contains("://") { "" } else { "http://" };
    let is_spoken = |url: &Uri| {
        matches!(
            url.scheme_str(),
            Some("http" | "https" | "socks5" | "socks5h")
        )
    };
    let url = format!("{scheme}{url}").parse().ok().filter(is_spoken);
    url.ok_or_else(|| Error::Usage(format!("{source} is not an http, https or socks5 address")))
}

/// Whether an entry of `NO_PROXY` takes in the server.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let is_bare = entry.parse::<IpAddr>().is_ok() || entry.ends_with(']');
    let name = match entry.rsplit_once(':').filter(|_| !is_bare) {
        Some((name, only)) if only.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        _ if name == "*" => true,
        (Some(address), _) => unbracketed(name).parse() == Ok(address),
        (None, Some(domain)) => host.ends_with(&format!(".{domain}")),
        (None, None) => !name.is_empty() && format!(".{host}").ends_with(&format!(".{name}")),
    }
}

fn unbracketed(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, url: Option<&str>, variables: &[(&str, &str)]) -> String {
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        match choose(&server.parse().expect("an address"), url, variable) {
            Ok(proxy) => proxy.map_or("direct".into(), |proxy| proxy.to_string()),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (host, exceptions, is_direct) in [
            ("api.corp.test", "", false),
            ("api.corp.test", ",, a b,", false),
            ("api.corp.test", ",x, CORP.test,", true),
            ("api.corp.test", "*.corp.test", true),
            ("api.corp.test", "orp.test", false),
            ("corp.test", ".corp.test", false),
            ("corp.test", "corp.test:443", true),
            ("corp.test:6443", "corp.test:443", false),
            ("10.1.2.3:6443", "x,*", true),
            ("10.1.2.3:6443", "10.0.0.0/8", true),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("10.1.2.3:6443", "2.3,10.2.0.0/16", false),
            ("[fd00::1]:6443", "fd00::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("localhost:6443", "", true),
            ("127.0.0.1:6443", "", true),
        ] {
            let variables = [("https_proxy", "p:3128"), ("NO_PROXY", exceptions)];
            let route = chosen(&format!("https://{host}"), None, &variables);
            let expected = if is_direct {
                "direct"
            } else {
                "http://p:3128/"
            };
            assert_eq!(route, expected, "{host} {exceptions}");
        }
    }

    #[test]
    fn the_kubeconfig_outranks_the_environment_and_no_password_is_quoted() {
        let variables = [("HTTPS_PROXY", "ftp://me:secret@p"), ("NO_PROXY", "a")];
        let own = chosen("https://a", Some("socks5://q:1"), &variables);
        assert_eq!(own, "socks5://q:1/");
        assert_eq!(chosen("http://b", None, &variables), "direct");
        assert_eq!(
            chosen("https://b", None, &variables),
            "HTTPS_PROXY is not an http, https or socks5 address"
        );
    }
}
