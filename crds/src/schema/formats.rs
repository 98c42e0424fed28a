//! Formats of text, each with the message that a user gets from the API server and from `check`.

mod destinations;

pub use destinations::*;

#[derive(Clone, Copy)]
pub struct Format {
    pub max_length: usize,
    pub tests: &'static [(Test<'static>, &'static str)],
}

/// A regular expression that text must match, or must not.
#[derive(Clone, Copy, PartialEq)]
pub enum Test<'a> {
    Require(&'a str),
    Forbid(&'a str),
}
use Test::{Forbid, Require};

impl<'a> Test<'a> {
    pub fn to_cel(self) -> String {
        match self {
            Require(pattern) => format!("self.matches(r'{pattern}')"),
            Forbid(pattern) => format!("!self.matches(r'{pattern}')"),
        }
    }

    /// Recognises the rules that [`Self::to_cel`] writes.
    pub fn from_cel(cel: &'a str) -> Option<Self> {
        let (start, rest) = cel.split_once("self.matches(r'")?;
        match (start, rest.split_once('\'')?) {
            ("", (pattern, ")")) => Some(Require(pattern)),
            ("!", (pattern, ")")) => Some(Forbid(pattern)),
            _ => None,
        }
    }
}

pub const DNS_LABEL_PATTERN: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub const QUANTITY_PATTERN: &str =
    r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$";

pub const IS_NOT_EMPTY: Test = Forbid("^$");

pub const NAME: Format = Format {
    max_length: 63,
    tests: &[(
        Require(DNS_LABEL_PATTERN),
        "use lower-case letters, digits and inner hyphens, such as pod-logs",
    )],
};

/// Short enough that `spoolship-<name>` is a DNS label too.
pub const PIPELINE_NAME: Format = Format {
    max_length: 53,
    tests: NAME.tests,
};

pub const NAMESPACE_PATTERN: Format = Format {
    max_length: 63,
    tests: &[(
        Require("^[-a-z0-9*]+$"),
        "write a namespace's name, with * for any text, such as kube-*",
    )],
};

pub const PATH: Format = Format {
    max_length: 1024,
    tests: &[(
        Require(r"^[^\x00-\x1f]+$"),
        "write a path that is not empty and has no control characters",
    )],
};

pub const HOST_PATH: Format = Format {
    max_length: 1024,
    tests: &[
        (
            Require(r"^(/[^/\x00-\x1f]+)+/?$"),
            "write an absolute folder below /, such as /var/lib/spoolship",
        ),
        (Forbid(r"/\.\.?(/|$)"), "write the folder without . or .."),
    ],
};

pub const NOT_AN_ADDRESS: &str = "write an IP address without a port, such as 0.0.0.0 or \"::\"";

pub const LISTEN_ADDRESS: Format = Format {
    max_length: 45,
    tests: &[(
        Require(r"^([0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)$"),
        NOT_AN_ADDRESS,
    )],
};

pub const LABEL_KEY: Format = Format {
    max_length: 317,
    tests: &[
        (
            Require(concat!(
                r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?",
                "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
            )),
            "write a key of up to 63 letters, digits and inner -_. after an optional domain, \
             such as example.com/team",
        ),
        (
            Forbid("^[-a-z0-9.]{254}"),
            "use a domain of at most 253 characters",
        ),
    ],
};

pub const LABEL_VALUE: Format = Format {
    max_length: 63,
    tests: &[(
        Require("^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$"),
        "write a label value: letters, digits and inner hyphens, underscores and dots",
    )],
};

pub const OBJECT_NAME: Format = Format {
    max_length: 253,
    tests: &[(
        Require("^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"),
        "write an object's name: lower-case letters, digits and inner hyphens and dots",
    )],
};

pub const OBJECT_NAME_OR_EMPTY: Format = Format {
    max_length: 253,
    tests: &[(
        Require("^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?$"),
        "write an object's name (lower-case letters, digits and inner hyphens and dots) or \"\"",
    )],
};

pub const ENV_NAME: Format = Format {
    max_length: 253,
    tests: &[
        (
            Require("^[-._A-Za-z][-._A-Za-z0-9]*$"),
            "write a variable's name, such as RUST_LOG",
        ),
        (
            Forbid("^SPOOLSHIP_"),
            "variables that start with SPOOLSHIP_ are the operator's: use another name",
        ),
    ],
};

pub const IMAGE: Format = Format {
    max_length: 512,
    tests: &[(
        Require("^[!-~]+$"),
        "write an image reference without spaces, such as example.com/spoolship:1.0",
    )],
};

pub const CONTAINER_PATTERN: Format = Format {
    max_length: 63,
    tests: &[(
        Require("^[-a-z0-9*]+$"),
        "write a container's name, with * for any text, such as istio-*",
    )],
};

pub const ANNOTATION_PATTERN: Format = Format {
    max_length: 317,
    tests: &[(
        Require("^[-A-Za-z0-9_./*]+$"),
        "write an annotation's key, with * for any text, such as example.com/*",
    )],
};

/// The syntax is not CEL's, so only `validate` can check it.
pub const REGEX: Format = Format {
    max_length: 1024,
    tests: &[(IS_NOT_EMPTY, "write a regular expression that is not empty")],
};

pub const TIME: Format = Format {
    max_length: 35,
    tests: &[(
        Require(concat!(
            "^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-5][0-9]([.][0-9]{1,9})?",
            "(Z|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$"
        )),
        "write an RFC 3339 time, such as 2026-01-02T03:00:00Z",
    )],
};

const IS_FIELD: (Test, &str) = (
    Require(r"^[^.]+(\.[^.]+){0,15}$"),
    "write up to 16 keys with dots between them, such as json.user.name",
);
pub const SPARES_ID: (Test, &str) = (
    Forbid(r"^event($|\.id($|\.))"),
    "event.id must stay as it is, so that resends can be recognised: name another field",
);
pub const SPARES_KUBERNETES: (Test, &str) = (
    Forbid(r"^kubernetes($|\.)"),
    "a log's content must not pass for kubernetes metadata: name another field",
);

/// A path into an event.
pub const FIELD: Format = Format {
    max_length: 256,
    tests: &[IS_FIELD],
};

pub const CHANGED_FIELD: Format = Format {
    tests: &[IS_FIELD, SPARES_ID],
    ..FIELD
};

pub const RENAME_TARGET: Format = Format {
    tests: &[IS_FIELD, SPARES_ID, SPARES_KUBERNETES],
    ..FIELD
};

pub const PARSE_TARGET: Format = Format {
    tests: &[
        (Require(r"^([^.]+(\.[^.]+){0,15})?$"), IS_FIELD.1),
        SPARES_ID,
        SPARES_KUBERNETES,
    ],
    ..FIELD
};

pub const TIME_FORMAT: Format = Format {
    max_length: 64,
    tests: &[(
        Require("^(Rfc3339|Unix(Ms|Us|Ns)?)$|%"),
        "write Rfc3339, Unix, UnixMs, UnixUs, UnixNs or a strftime format, such as %Y-%m-%d %H:%M:%S",
    )],
};
