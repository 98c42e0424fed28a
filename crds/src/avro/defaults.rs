//! Encodes each field's default once. Defaults have the specification's own JSON form.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Decimal, FieldDefault, Size, Type, TypeId, write_bytes, write_long};

/// Defaults can use each other, so a short schema could describe endless or huge ones.
const MAX_DEPTH: usize = 32;
const MAX_STEPS_AND_BYTES: usize = 1 << 20;

/// By the place of the record and that of the field.
pub type Written<'a> = BTreeMap<(usize, usize), &'a Value>;

pub fn encode_all(types: &mut [Type], written: &Written) {
    let mut budget = MAX_STEPS_AND_BYTES;
    for (&(record, index), value) in written {
        let Type::Record(fields) = &types[record] else {
            continue;
        };
        let mut writer = Writer {
            types,
            written,
            budget: &mut budget,
            out: Vec::new(),
        };
        let default = match writer.write(fields[index].kind, value, 0) {
            Some(()) => FieldDefault::Encoded(writer.out),
            None => FieldDefault::Unfit,
        };
        if let Type::Record(fields) = &mut types[record] {
            fields[index].default = default;
        }
    }
}

struct Writer<'a> {
    types: &'a [Type],
    written: &'a Written<'a>,
    budget: &'a mut usize,
    out: Vec<u8>,
}

impl Writer<'_> {
    fn spend(&mut self, amount: usize) -> Option<()> {
        *self.budget = self.budget.checked_sub(amount)?;
        Some(())
    }

    fn write(&mut self, id: TypeId, value: &Value, depth: usize) -> Option<()> {
        self.spend(1 + value.as_str().map_or(0, str::len))?;
        let depth = Some(depth + 1).filter(|depth| *depth <= MAX_DEPTH)?;
        match &self.types[id.0] {
            Type::Array(kind) => {
                let items = value.as_array()?;
                self.begin_block(items.len());
                (items.iter()).try_for_each(|item| self.write(*kind, item, depth))?;
                self.out.push(0);
            }
            Type::Map(kind) => {
                let members = value.as_object()?;
                self.begin_block(members.len());
                for (key, member) in members {
                    self.spend(key.len())?;
                    write_bytes(&mut self.out, key.as_bytes());
                    self.write(*kind, member, depth)?;
                }
                self.out.push(0);
            }
            Type::Record(fields) => {
                for (index, field) in fields.iter().enumerate() {
                    let own = || self.written.get(&(id.0, index)).copied();
                    let member = value.as_object()?.get(&field.name).or_else(own)?;
                    self.write(field.kind, member, depth)?;
                }
            }
            Type::Union(branches) => {
                let start = self.out.len();
                return (0..).zip(branches).find_map(|(index, branch)| {
                    self.out.truncate(start);
                    write_long(&mut self.out, index);
                    self.write(*branch, value, depth)
                });
            }
            scalar => return write_scalar(&mut self.out, scalar, value),
        }
        Some(())
    }

    fn begin_block(&mut self, count: usize) {
        if count > 0 {
            write_long(&mut self.out, count as i64);
        }
    }
}

fn write_scalar(out: &mut Vec<u8>, kind: &Type, value: &Value) -> Option<()> {
    match kind {
        Type::Null => value.as_null()?,
        Type::Boolean => out.push(value.as_bool()?.into()),
        Type::Int | Type::Date => write_long(out, i32::try_from(value.as_i64()?).ok()?.into()),
        Type::Long | Type::Time(_) | Type::Timestamp(_) | Type::LocalTimestamp(_) => {
            write_long(out, value.as_i64()?);
        }
        Type::Float => out.extend((number(value)? as f32).to_le_bytes()),
        Type::Double => out.extend(number(value)?.to_le_bytes()),
        Type::String | Type::UuidText => write_bytes(out, value.as_str()?.as_bytes()),
        Type::Enum(symbols) => {
            write_long(out, symbols.iter().position(|it| value == it)? as i64);
        }
        Type::Binary(size) | Type::UuidBinary(size) | Type::Decimal(Decimal { size, .. }) => {
            // Each character stands for the byte with its number.
            let bytes = value.as_str()?.chars().map(|it| u8::try_from(it).ok());
            Size::write(*size, out, &bytes.collect::<Option<Vec<_>>>()?)?;
        }
        Type::Array(_) | Type::Map(_) | Type::Record(_) | Type::Union(_) => return None,
    }
    Some(())
}

/// JSON has no other way to write `NaN` than as text.
fn number(value: &Value) -> Option<f64> {
    let special = || value.as_str()?.parse().ok();
    (value.as_f64()).or_else(|| special().filter(|number: &f64| !number.is_finite()))
}
