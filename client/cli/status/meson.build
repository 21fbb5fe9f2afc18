cli_status_uses = [cli_options]
cli_status_lib = static_library('cli_status',
  'exposition.c',
  'metrics.c',
  'process_text.c',
  'screen.c',
  'status.c',
  'status_text.c',
  'timeline.c',
  'top.c',
  'top_view.c',
  'waiting_text.c',
  c_args: strict, dependencies: cli_status_uses)
cli_status = declare_dependency(link_with: cli_status_lib, dependencies: cli_status_uses)
