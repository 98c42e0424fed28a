//! Avro schemas, in the form that the agent's codec walks.

mod defaults;
mod parse;

/// The attribute with which a record's field names the event's field that fills it.
const PATH_ATTRIBUTE: &str = "eventField";

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("it is not JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Parse(#[from] Box<apache_avro::Error>),
    #[error("it has more than {} types and fields", parse::MAX_PARTS)]
    TooManyParts,
    #[error("a name has more than {} characters", parse::MAX_NAME_BYTES)]
    LongName,
    #[error("the type {0} is not defined")]
    Undefined(String),
    #[error("{PATH_ATTRIBUTE} of field {0} must be a path, such as \"kubernetes.pod.name\"")]
    Path(String),
}

/// A place in a [`Schema`]'s list of types, which lets types contain themselves.
#[derive(Clone, Copy, Debug)]
pub struct TypeId(usize);

#[derive(Debug)]
pub struct Schema {
    types: Vec<Type>,
    root: TypeId,
}

#[derive(Debug)]
pub enum Type {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Binary(Size),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record(Vec<Field>),
    Enum(Vec<String>),
    Decimal(Decimal),
    UuidText,
    UuidBinary(Size),
    Date,
    Time(Unit),
    Timestamp(Unit),
    LocalTimestamp(Unit),
}

/// Avro's `bytes` and `fixed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Any,
    Fixed(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    pub size: Size,
    pub precision: usize,
    pub scale: usize,
}

/// Each is its length in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Millis = 1_000_000,
    Micros = 1_000,
    Nanos = 1,
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    /// The paths at which an event may have its value, best first.
    pub paths: Vec<String>,
    pub kind: TypeId,
    pub default: FieldDefault,
}

#[derive(Debug, PartialEq, Eq)]
pub enum FieldDefault {
    None,
    Encoded(Vec<u8>),
    /// It does not fit the field's type. Registries accept that, and readers do not mind.
    Unfit,
}

impl Schema {
    pub fn root(&self) -> TypeId {
        self.root
    }

    /// The name of a field whose default is of no use.
    pub fn unfit_default(&self) -> Option<&str> {
        let mut fields = self.types.iter().flat_map(|kind| match kind {
            Type::Record(fields) => fields.as_slice(),
            _ => &[],
        });
        let unfit = fields.find(|field| field.default == FieldDefault::Unfit);
        unfit.map(|field| field.name.as_str())
    }
}

impl std::ops::Index<TypeId> for Schema {
    type Output = Type;

    fn index(&self, id: TypeId) -> &Type {
        &self.types[id.0]
    }
}

/// Avro's zig-zag encoding, which `int`, lengths and indexes share.
pub fn write_long(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

impl Size {
    /// `None` if the bytes do not have this size.
    pub fn write(self, out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
        match self {
            Self::Any => write_bytes(out, bytes),
            Self::Fixed(size) if size == bytes.len() => out.extend_from_slice(bytes),
            Self::Fixed(_) => return None,
        }
        Some(())
    }
}
