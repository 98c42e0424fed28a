//! Has `apache_avro` check a schema, and flattens the result.

use std::collections::HashMap;

use apache_avro::Schema as Parsed;
use apache_avro::schema::{
    DecimalSchema, FixedSchema, InnerDecimalSchema, Name, RecordField, UuidSchema,
};
use serde_json::{Map, Value, json};

use super::defaults::{self, Written};
use super::{
    Decimal, Field, FieldDefault, PATH_ATTRIBUTE, Schema, SchemaError, Size, Type, TypeId, Unit,
};

pub const MAX_PARTS: usize = 20_000;
pub const MAX_NAME_BYTES: usize = 256;
/// A decimal with more digits is left as bytes, since its conversion takes quadratic time.
const MAX_PRECISION: usize = 1000;
/// Carries a field's default past the parser, which would refuse schemas that registries accept.
const HIDDEN_DEFAULT: &str = "spoolship.default";

impl Schema {
    /// `references` define further types, each after those that it uses.
    pub fn parse(text: &str, references: &[String]) -> Result<Self, SchemaError> {
        // As fields of one record they are parsed in this order, and see each other's names.
        let (mut fields, mut parts) = (Vec::new(), 0);
        for text in references.iter().map(String::as_str).chain([text]) {
            let mut schema = serde_json::from_str(text)?;
            prune(&mut schema, &mut parts)?;
            fields.push(json!({"name": format!("_{}", fields.len()), "type": schema}));
        }
        let all = json!({"type": "record", "name": "_spoolship", "fields": fields});
        let all = Parsed::parse(all).map_err(Box::new)?;
        let mut flat = Flattener::default();
        let mut root = TypeId(0);
        if let Parsed::Record(all) = &all {
            for field in &all.fields {
                root = flat.add(&field.schema)?;
            }
            defaults::encode_all(&mut flat.types, &flat.defaults);
        }
        let types = flat.types;
        Ok(Self { types, root })
    }
}

/// Takes out what has no bearing on the binary form, and bounds the rest: the parser copies a type
/// for each of its aliases and for each type around it.
fn prune(schema: &mut Value, parts: &mut usize) -> Result<(), SchemaError> {
    *parts += 1;
    if *parts > MAX_PARTS {
        return Err(SchemaError::TooManyParts);
    }
    let object = match schema {
        Value::Array(branches) => return branches.iter_mut().try_for_each(|it| prune(it, parts)),
        Value::Object(object) => object,
        name => return check_length(name),
    };
    object.remove("aliases");
    prune_members(object, parts)?;
    let fields = object.get_mut("fields").and_then(Value::as_array_mut);
    for field in fields.into_iter().flatten() {
        let Some(field) = field.as_object_mut() else {
            continue;
        };
        *parts += 1;
        field.remove(HIDDEN_DEFAULT);
        if let Some(default) = field.remove("default") {
            field.insert(HIDDEN_DEFAULT.into(), default);
        }
        prune_members(field, parts)?;
    }
    Ok(())
}

fn prune_members(object: &mut Map<String, Value>, parts: &mut usize) -> Result<(), SchemaError> {
    object.remove("doc");
    for (key, value) in object {
        match key.as_str() {
            "name" | "namespace" => check_length(value)?,
            "type" | "items" | "values" => prune(value, parts)?,
            _ => {}
        }
    }
    Ok(())
}

fn check_length(name: &Value) -> Result<(), SchemaError> {
    match name.as_str() {
        Some(name) if name.len() > MAX_NAME_BYTES => Err(SchemaError::LongName),
        _ => Ok(()),
    }
}

#[derive(Default)]
struct Flattener<'a> {
    types: Vec<Type>,
    named: HashMap<&'a Name, TypeId>,
    defaults: Written<'a>,
}

impl<'a> Flattener<'a> {
    fn add(&mut self, schema: &'a Parsed) -> Result<TypeId, SchemaError> {
        if let Parsed::Ref { name } = schema {
            let known = self.named.get(name).copied();
            return known.ok_or_else(|| SchemaError::Undefined(name.fullname(None)));
        }
        // The place is taken first, since a record's fields may name the record.
        let id = TypeId(self.types.len());
        self.types.push(Type::Null);
        self.types[id.0] = self.convert(schema, id)?;
        Ok(id)
    }

    fn convert(&mut self, schema: &'a Parsed, id: TypeId) -> Result<Type, SchemaError> {
        Ok(match schema {
            Parsed::Null | Parsed::Ref { .. } => Type::Null,
            Parsed::Boolean => Type::Boolean,
            Parsed::Int => Type::Int,
            Parsed::Long => Type::Long,
            Parsed::Float => Type::Float,
            Parsed::Double => Type::Double,
            Parsed::String => Type::String,
            Parsed::Bytes | Parsed::BigDecimal => Type::Binary(Size::Any),
            Parsed::Fixed(fixed) | Parsed::Duration(fixed) => Type::Binary(self.fixed(fixed, id)),
            Parsed::Array(array) => Type::Array(self.add(&array.items)?),
            Parsed::Map(map) => Type::Map(self.add(&map.types)?),
            Parsed::Union(union) => {
                let branches = union.variants().iter().map(|branch| self.add(branch));
                Type::Union(branches.collect::<Result<_, _>>()?)
            }
            Parsed::Record(record) => {
                self.named.insert(&record.name, id);
                let fields = record.fields.iter().enumerate();
                let fields = fields.map(|(index, field)| self.field(field, (id.0, index)));
                Type::Record(fields.collect::<Result<_, _>>()?)
            }
            Parsed::Enum(symbols) => {
                self.named.insert(&symbols.name, id);
                Type::Enum(symbols.symbols.clone())
            }
            Parsed::Decimal(decimal) => self.decimal(decimal, id),
            Parsed::Uuid(UuidSchema::String) => Type::UuidText,
            Parsed::Uuid(UuidSchema::Bytes) => Type::UuidBinary(Size::Any),
            Parsed::Uuid(UuidSchema::Fixed(fixed)) => Type::UuidBinary(self.fixed(fixed, id)),
            Parsed::Date => Type::Date,
            Parsed::TimeMillis => Type::Time(Unit::Millis),
            Parsed::TimeMicros => Type::Time(Unit::Micros),
            Parsed::TimestampMillis => Type::Timestamp(Unit::Millis),
            Parsed::TimestampMicros => Type::Timestamp(Unit::Micros),
            Parsed::TimestampNanos => Type::Timestamp(Unit::Nanos),
            Parsed::LocalTimestampMillis => Type::LocalTimestamp(Unit::Millis),
            Parsed::LocalTimestampMicros => Type::LocalTimestamp(Unit::Micros),
            Parsed::LocalTimestampNanos => Type::LocalTimestamp(Unit::Nanos),
        })
    }

    fn fixed(&mut self, fixed: &'a FixedSchema, id: TypeId) -> Size {
        self.named.insert(&fixed.name, id);
        Size::Fixed(fixed.size)
    }

    fn decimal(&mut self, decimal: &'a DecimalSchema, id: TypeId) -> Type {
        let size = match &decimal.inner {
            InnerDecimalSchema::Bytes => Size::Any,
            InnerDecimalSchema::Fixed(fixed) => self.fixed(fixed, id),
        };
        let (precision, scale) = (decimal.precision.get(), decimal.scale);
        if precision > MAX_PRECISION || matches!(size, Size::Fixed(size) if size > MAX_PRECISION) {
            return Type::Binary(size);
        }
        Type::Decimal(Decimal {
            size,
            precision,
            scale,
        })
    }

    fn field(&mut self, field: &'a RecordField, at: (usize, usize)) -> Result<Field, SchemaError> {
        let name = field.name.clone();
        let paths = match field.custom_attributes.get(PATH_ATTRIBUTE) {
            None => [&name].into_iter().chain(&field.aliases).cloned().collect(),
            Some(Value::String(path)) if !path.is_empty() => vec![path.clone()],
            Some(_) => return Err(SchemaError::Path(name)),
        };
        let default = field.custom_attributes.get(HIDDEN_DEFAULT);
        self.defaults.extend(default.map(|value| (at, value)));
        Ok(Field {
            name,
            paths,
            kind: self.add(&field.schema)?,
            default: FieldDefault::None,
        })
    }
}
