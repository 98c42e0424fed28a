//! Formats of addresses, of names at a destination, and of references to credentials.

use super::Test::{self, Forbid, Require};
use super::{Format, IS_NOT_EMPTY};

macro_rules! host {
    () => {
        r"([A-Za-z0-9_][-A-Za-z0-9_.]*|\[[0-9A-Fa-f:.]+\])"
    };
}
macro_rules! port {
    () => {
        ":([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
    };
}
const IS_HOST_AND_PORT: Test = Require(concat!("^", host!(), port!(), "$"));

pub const BROKER: Format = Format {
    max_length: 259,
    tests: &[(
        IS_HOST_AND_PORT,
        "write one broker per item as host:port, such as kafka:9092 or [::1]:9092",
    )],
};

pub const SERVER: Format = Format {
    tests: &[(
        IS_HOST_AND_PORT,
        "write one server per item as host:port, such as logstash:5044 or [::1]:5044",
    )],
    ..BROKER
};

pub const URL: Format = Format {
    max_length: 512,
    tests: &[
        (
            Require("^https?://"),
            "write a URL that starts with http:// or https://",
        ),
        (
            Forbid("@"),
            "a URL must not hold credentials: keep them in a Secret, and write an @ in a path as %40",
        ),
        (Forbid("[?#]"), "write the URL without a ? or # part"),
        (
            Require(concat!(
                "^https?://",
                host!(),
                "(",
                port!(),
                ")?(/([-A-Za-z0-9._~!$&()*+,;=:/]|%[0-9A-Fa-f]{2})*)?$"
            )),
            "write one URL with a host and perhaps a port and a path, such as https://search:9200",
        ),
    ],
};

/// Its length also keeps the vhost within the protocol's limit.
pub const AMQP_URL: Format = Format {
    max_length: 255,
    tests: &[
        (
            Require("^amqps?://"),
            "write a URL that starts with amqp:// or amqps://",
        ),
        (
            Forbid("@"),
            "a URL must not hold credentials: use username and password",
        ),
        (
            Require(concat!(
                "^amqps?://",
                host!(),
                "(",
                port!(),
                ")?(/([-A-Za-z0-9._~]|%[0-9A-Fa-f]{2})*)?$"
            )),
            "write one URL with a host and perhaps a port and a vhost, such as \
             amqp://rabbitmq:5672/logs; write a / in the vhost as %2F",
        ),
    ],
};

pub const QUEUE: Format = Format {
    max_length: 255,
    tests: &[IS_ONE_LINE],
};

pub const EXCHANGE: Format = Format {
    tests: &[(
        IS_ONE_LINE.0,
        "write a name without control characters; for the default exchange leave the field out",
    )],
    ..QUEUE
};

pub const ROUTING_KEY: Format = Format {
    max_length: 1024,
    tests: &[(
        IS_NOT_EMPTY,
        "write a key that is not empty, such as logs.%{kubernetes.namespace}, or leave it out",
    )],
};

/// What a [`ROUTING_KEY`] gives.
pub const ROUTING_KEY_TEXT: Format = Format {
    tests: &[],
    ..QUEUE
};

const TOPIC_LETTERS: &str = "use letters, digits, dots, underscores and hyphens, such as logs";
const IS_NOT_DOTS: (Test, &str) = (
    Forbid(r"^\.\.?$"),
    "Kafka forbids the names . and ..: write another",
);

pub const TOPIC: Format = Format {
    max_length: 249,
    tests: &[
        (Forbid(r"%\{"), "write a plain name here, not a template"),
        (Require("^[-A-Za-z0-9._]+$"), TOPIC_LETTERS),
        IS_NOT_DOTS,
    ],
};

/// One test, since the CEL budget has room for no more in long lists.
pub const READ_TOPIC: Format = Format {
    tests: &[(
        Require(r"^(\.{0,2}[-A-Za-z0-9_]|\.{3})[-A-Za-z0-9._]*$"),
        "write a topic's name of letters, digits, dots, underscores and hyphens; a pattern goes \
         in topicPattern",
    )],
    ..TOPIC
};

/// Only `validate` can parse a template, and hold what it gives against [`TOPIC`].
pub const TOPIC_TEMPLATE: Format = Format {
    tests: &[
        (Require(r"^[-A-Za-z0-9._]+$|%\{"), TOPIC_LETTERS),
        IS_NOT_DOTS,
    ],
    ..TOPIC
};

pub const KEY_TEMPLATE: Format = Format {
    max_length: 1024,
    tests: &[(
        IS_NOT_EMPTY,
        "write a key that is not empty, such as %{kubernetes.pod.uid}, or leave it out",
    )],
};

pub const HEADER_NAME: Format = Format {
    max_length: 255,
    tests: &[
        (Forbid(r"%\{"), "only a header's value can be a template"),
        (
            Require("^[!-~]+$"),
            "name the header in ASCII without spaces, such as content-type",
        ),
    ],
};

const INDEX_START: (Test, &str) = (
    Forbid(r"^([-_+]|\.?\.?$)"),
    "an index's name must not be empty, . or .., nor start with -, _ or +",
);
const INDEX_LETTERS: &str =
    r#"write the index in lower case, without spaces or any of \ / * ? " < > | , # :"#;

pub const INDEX: Format = Format {
    max_length: 255,
    tests: &[
        INDEX_START,
        (
            Forbid(r#"[\p{Lu}\p{Lt}\x00-\x20\x7f\\/*?"<>|,#:]"#),
            INDEX_LETTERS,
        ),
    ],
};

/// Only `validate` can parse a template, and hold what it gives against [`INDEX`].
pub const INDEX_TEMPLATE: Format = Format {
    tests: &[
        INDEX_START,
        (
            Require(r#"^[^\p{Lu}\p{Lt}\x00-\x20\x7f\\/*?"<>|,#:]+$|%\{"#),
            INDEX_LETTERS,
        ),
    ],
    ..INDEX
};

const IS_ONE_LINE: (Test, &str) = (
    Require(r"^[^\x00-\x1f\x7f]+$"),
    "write a name that is not empty and has no control characters",
);

/// A name that another system chose, such as a user's.
pub const IDENTIFIER: Format = Format {
    max_length: 512,
    tests: &[IS_ONE_LINE],
};

pub const BASIC_USER: Format = Format {
    tests: &[
        IS_ONE_LINE,
        (
            Forbid(":"),
            "basic authentication forbids a colon in the name: the password goes in password",
        ),
    ],
    ..IDENTIFIER
};

pub const SCOPES: Format = Format {
    max_length: 1024,
    tests: &[(
        Require("^[!-~]+( [!-~]+)*$"),
        "write scopes in ASCII with one space between them, or leave the field out",
    )],
};

/// A Secret's or a ConfigMap's name, which becomes a folder's.
pub const SOURCE_NAME: Format = Format {
    max_length: 253,
    tests: &[(
        Require(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$"),
        "write an object's name without a namespace: lower-case letters, digits and inner hyphens and dots",
    )],
};

/// A key of its data, which becomes a file's name.
pub const SOURCE_KEY: Format = Format {
    max_length: 253,
    tests: &[(
        Require(r"^\.?[-_A-Za-z0-9][-._A-Za-z0-9]*$"),
        "write a key of letters, digits and -_. that does not start with two dots, such as ca.crt",
    )],
};
