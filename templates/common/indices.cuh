{# Reads the fields of xqajit.ops.indices. #}
{% macro index_at(name, at) -%}
(p.{{ name }}_are_64 ? __ldg((const i64*)p.{{ name }} + {{ at }}) : __ldg((const int*)p.{{ name }} + {{ at }}))
{%- endmacro %}
