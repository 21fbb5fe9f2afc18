# The scrub and the canary.
uses = [worker_code]
worker_clean_lib = static_library('worker_scrub',
  'coverage.c',
  'job.c',
  'scrub_shader.c',
  c_args: strict, dependencies: uses)
worker_scrub = declare_dependency(link_with: worker_clean_lib, dependencies: uses)
