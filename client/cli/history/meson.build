cli_history_uses = [cli_options]
cli_history_lib = static_library('cli_history',
  'history.c',
  'print_csv.c',
  'print_json.c',
  'print_text.c',
  'reader.c',
  'receipt.c',
  'receipt_print.c',
  'records.c',
  'running.c',
  'selection.c',
  'stored_receipt.c',
  'window.c',
  c_args: strict, dependencies: cli_history_uses)
cli_history = declare_dependency(link_with: cli_history_lib, dependencies: cli_history_uses)
