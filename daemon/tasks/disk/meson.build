uses = [tasks_common, store]
tasks_disk = declare_dependency(dependencies: uses, link_with: static_library('tasks_disk',
  'history_tasks.c',
  'history_writer.c',
  'save_file.c',
  c_args: strict, dependencies: uses))
