{# Gives the ring's barriers, as members of the struct Shared. #}
{% for part, held in tiling.stage_parts.items() %}
  Mbarrier {{ part }}full[STAGES], {{ part }}empty[STAGES]{{ ", %slanded[STAGES]" % part if held.lands_narrow }};
{% endfor %}
