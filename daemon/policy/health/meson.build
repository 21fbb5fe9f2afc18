policy_health = declare_dependency(link_with: static_library('policy_health', 'health.c', c_args: strict, dependencies: base))
