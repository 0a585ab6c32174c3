{# Gives the body of a function that reads an array whose type is known only at run time. Needs numbers.cuh. #}
{% macro return_any_float(array, type, at) %}
  enum { FLOAT32, FLOAT16, BFLOAT16 };
  if ({{ type }} == FLOAT32) return static_cast<const float*>({{ array }})[{{ at }}];
  const u16 bits = static_cast<const u16*>({{ array }})[{{ at }}];
  return {{ type }} == BFLOAT16 ? __uint_as_float(u32(bits) << 16) : to_float(f16{bits});
{%- endmacro %}
