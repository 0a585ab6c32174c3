{# Reads the fields of xqajit.ops.checks.Scale. #}
{% macro scale(name, head="0") -%}
(p.{{ name }}s ? checked_scale(p.{{ name }}s[{{ head }} * p.{{ name }}_stride]) : p.{{ name }})
{%- endmacro %}
